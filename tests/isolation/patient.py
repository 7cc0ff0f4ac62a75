"""A worker that imports this never gives up on an executor that a signal has stopped."""

from queueops.worker import process

process._STAYS_STOPPED_AFTER = float("inf")
