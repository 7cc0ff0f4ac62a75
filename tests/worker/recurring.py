"""Apart from the other handlers, because every worker that imports it gets a schedule."""

import queueops
from tests.support.board import board


@queueops.task(cron="@yearly", timezone="Europe/Paris")
def yearly_report():
    board.note("reports")
