"""For a project's own tests: run jobs inline, and assert on what was enqueued."""

from queueops.testing.assertions import assert_enqueued, assert_enqueued_once, assert_not_enqueued, enqueued
from queueops.testing.runner import arun_jobs, run_jobs
from queueops.testing.schedules import tick

__all__ = [
    "arun_jobs",
    "assert_enqueued",
    "assert_enqueued_once",
    "assert_not_enqueued",
    "enqueued",
    "run_jobs",
    "tick",
]
