"""The stored results that are too large to come with a job's record. Any thread may use it."""

import json
import threading
from collections.abc import Mapping
from concurrent.futures import Future

from queueops.context.base import Link
from queueops.context.pages import take_page
from queueops.store.records import Mark, StepAction, StepReply


class LargeResults:
    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._lock = threading.Lock()
        self._unread = dict(sizes)
        self._asked_for: dict[str, Future[StepReply]] = {}

    def page_with(self, mark: Mark, link: Link) -> Future[StepReply] | None:
        """The reply that has this step's result, among others. None if the step has no large result."""
        with self._lock:
            if mark.step in self._unread:
                names = take_page(self._unread, mark.step)
                page = link.mark(Mark(mark.claim, StepAction.RECALL_RESULTS, "", json.dumps(names)))
                self._asked_for.update(dict.fromkeys(names, page))
            return self._asked_for.pop(mark.step, None)
