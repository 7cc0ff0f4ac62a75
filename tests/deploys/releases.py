"""A project's tasks in two releases. A process has the one that the variable RELEASE names."""

import os

from queueops import task
from tests.support.board import board

NEW = os.environ.get("RELEASE", "new") == "new"

if NEW:

    @task(max_attempts=1)
    def added():
        return "ran"


@task(**({"cron": "@yearly"} if NEW else {}))
def report():
    pass


@task(cron="@monthly" if NEW else "@weekly")
def digest():
    pass


@task(takes_context=True, max_running=1, max_running_by=lambda customer, order: customer if NEW else order)
def ship(context, customer, order):
    board.note("shipping", order)
    board.wait_at("go", context.sleep)
