"""A worker that imports this cannot tell an executor that a signal has stopped from one that is only slow."""

from queueops.worker.process import ExecutorProcess

ExecutorProcess.is_stopped = lambda self: False
