import json

import queueops


@queueops.task(takes_context=True, max_attempts=1)
def report(context, data_as_json, password=""):
    context.progress(1, 2, "rows", data=json.loads(data_as_json))


@queueops.task(takes_context=True)
def change_the_data_afterwards(context):
    data = {"skipped": [1]}
    context.progress(1, 2, data=data)
    data["skipped"].append(object())
