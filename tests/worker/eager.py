"""A worker that imports this takes `quick.work` for quick from the start, so a test knows which jobs are prefetched."""

import os

from queueops.worker.pool import executor_handle, executor_pool
from queueops.worker.pool.prefetcher import Prefetcher
from tests.worker.quick import work


def note_ended(self, reports):
    self.quick[work.name] = 0.0001
    self._earned = 200


Prefetcher.note_ended = note_ended
executor_handle.START_WITHIN = float(os.environ.get("START_WITHIN", executor_pool.START_WITHIN))
if os.environ.get("KEEP_CLAIMING"):  # Otherwise a worker whose slots all hold slow jobs soon asks for no more.
    executor_handle.Executor.quick_slots = lambda self, quick: 1
