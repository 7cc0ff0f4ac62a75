"""Tasks and middleware for stored schedules. None is declared with a schedule, since every worker would get it."""

from contextvars import ContextVar

from django.db import connection

import queueops

tenant = ContextVar("tenant", default=None)
trace = ContextVar("trace", default=None)


@queueops.task(name="digest", queue_name="mail", priority=3, max_attempts=4)
def digest(customer_id=None, **more):
    return customer_id


@queueops.task(name="sync")
def sync(account, api_key=None, accounts=None, url=None):
    pass


class Tenant:
    def on_enqueue(self, task, meta):
        if meta.get("suspended") and tenant.get() is None:
            raise PermissionError(f"tenant is suspended, {meta['api_key']}")
        meta["tenant"] = tenant.get()
        if trace.get():
            meta["traceparent"] = trace.get()
        if tenant.get() is None:
            meta["in_transaction"] = connection.in_atomic_block


MIDDLEWARE = ["tests.schedules.tasks.Tenant"]
