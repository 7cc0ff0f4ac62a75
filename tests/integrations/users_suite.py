"""A project's own tests, as test_testing.py runs them with `manage.py test`."""

from django.test import TestCase, TransactionTestCase

from queueops.testing import arun_jobs, assert_enqueued, run_jobs
from tests.integrations import tasks


class InATransaction(TestCase):
    def test_sync(self):
        tasks.shaky.enqueue(failures=1)
        tasks.ainvoice.enqueue("async")
        assert_enqueued(tasks.shaky, 1)
        self.assertEqual([job.result for job in run_jobs(scheduled=True)], ["charged", ["async", 2]])

    async def test_async(self):
        await tasks.shaky.aenqueue(failures=0)
        await tasks.ainvoice.aenqueue("async")
        self.assertEqual([job.result for job in await arun_jobs()], ["charged", ["async", 2]])


class WithRealCommits(TransactionTestCase):
    def test_sync(self):
        tasks.chain.enqueue("follow-up")
        tasks.transfer.enqueue("kept")
        self.assertEqual([job.state for job in run_jobs(raise_errors=True)], ["completed"] * 3)
