import json

import queueops
from tests.support.board import board


@queueops.task(takes_context=True, max_attempts=1)
def report(context, data_as_json, password=""):
    context.progress(1, 2, "rows", data=json.loads(data_as_json))


@queueops.task(takes_context=True)
def change_the_data_afterwards(context):
    data = {"skipped": [1]}
    context.progress(1, 2, data=data)
    data["skipped"].append(object())


@queueops.task(takes_context=True, max_attempts=1)
def export(context, name, note="rows", password=""):
    context.progress(1234.5, 5000, note)
    board.wait_at(f"{name} goes on", context.sleep)
    context.progress(4000, 5000, note, data={"skipped": 2})
    board.wait_at(f"{name} ends", context.sleep)
    context.progress(5000, 5000, note)
    return f"the result of {name}"
