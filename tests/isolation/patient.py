"""A worker that imports this cannot tell an executor that a signal has stopped from one that is only slow."""

from queueops.worker.pool.process import ExecutorProcess

ExecutorProcess.is_stopped = lambda self: False
