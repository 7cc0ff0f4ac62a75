"""How to install, feed, run and watch each queue. The peers get their best settings."""

import asyncio
import logging

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from tests.bench import tasks

DATABASE = settings.TRIAL["database"]
ADDRESS = {key.lower(): DATABASE.get(key) for key in ("HOST", "PORT", "USER")}


def any_row(sql):
    with connection.cursor() as cursor:
        cursor.execute(f"{sql} LIMIT 1")
        return bool(cursor.fetchone())


class Contender:
    def install(self):
        call_command("migrate", verbosity=0)

    def enqueue(self, stamp=0):
        tasks.job.enqueue(stamp)

    def enqueue_many(self, stamps):
        with transaction.atomic():
            for stamp in stamps:
                self.enqueue(stamp)


class Queueops(Contender):
    def enqueue_many(self, stamps):
        import queueops

        queueops.enqueue_many(tasks.job.prepare(stamp) for stamp in stamps)

    def work(self):
        call_command("runworker", *settings.TRIAL.get("flags", []))

    def unfinished(self):
        from queueops.queries import counts

        return any(counts.by_state(["ready", "running"], cap=1).values())


class TasksDb(Contender):
    def work(self):
        call_command("db_worker", "--interval=0.01", "--no-startup-delay", "--no-reload", verbosity=0)

    def unfinished(self):
        return apps.get_model("django_tasks_database.DBTaskResult").objects.filter(finished_at=None).exists()


class Ox(Contender):
    def work(self):
        threads = 1 if connection.vendor == "sqlite" else 8
        call_command("ox_worker", "--interval=0.01", f"--concurrency={threads}", verbosity=0)

    def unfinished(self):
        return apps.get_model("django_ox.OxTask").objects.filter(finished_at=None).exists()


class DjQueue(Contender):
    def enqueue_many(self, stamps):
        tasks.job.get_backend().enqueue_all([(tasks.job, [stamp], {}) for stamp in stamps])

    def work(self):
        call_command("dj_queue")

    def unfinished(self):
        return any_row("SELECT 1 FROM dj_queue_jobs WHERE finished_at IS NULL")


class Huey(Contender):
    """It deletes a job before running it and stores no completion, so its drain ends when the last job starts."""

    def __init__(self):
        from huey import SqliteHuey

        self.huey = SqliteHuey(filename=DATABASE["NAME"], fsync=True)
        self.enqueue = self.huey.task()(tasks.noop)

    def install(self):
        pass

    def enqueue_many(self, stamps):
        for stamp in stamps:
            self.enqueue(stamp)

    def work(self):
        logging.disable(logging.INFO)
        self.huey.create_consumer(workers=1, periodic=False, initial_delay=0.01, max_delay=0.01).run()

    def unfinished(self):
        return self.huey.pending_count() > 0


class PgQueuer(Contender):
    def __init__(self):
        import asyncpg
        import uvloop
        from pgqueuer import AsyncpgDriver, Queries

        self.run = uvloop.new_event_loop().run_until_complete
        self.queries = Queries(AsyncpgDriver(self.run(asyncpg.connect(**ADDRESS, database=DATABASE["NAME"]))))

    def install(self):
        self.run(self.queries.install())

    def enqueue(self, stamp=0):
        self.run(self.queries.enqueue("job", str(stamp).encode()))

    def enqueue_many(self, stamps):
        payloads = [str(stamp).encode() for stamp in stamps]
        self.run(self.queries.enqueue(["job"] * len(payloads), payloads, [0] * len(payloads)))

    def work(self):
        from pgqueuer import QueueManager

        manager = QueueManager(self.queries)

        @manager.entrypoint("job")
        async def handle(job):
            await asyncio.to_thread(tasks.noop, float(job.payload))

        self.run(manager.run(batch_size=100))

    def unfinished(self):
        return any_row("SELECT 1 FROM pgqueuer")


class Procrastinate(Contender):
    def __init__(self):
        import procrastinate

        connector = procrastinate.PsycopgConnector(kwargs={**ADDRESS, "dbname": DATABASE["NAME"]})
        self.app = procrastinate.App(connector=connector)
        self.job = self.app.task(name="job")(tasks.noop)

    def install(self):
        self.app.open().schema_manager.apply_schema()

    def enqueue(self, stamp=0):
        self.job.defer(stamp=stamp)

    def enqueue_many(self, stamps):
        self.job.batch_defer(*({"stamp": stamp} for stamp in stamps))

    def work(self):
        self.app.run_worker(concurrency=8, fetch_job_polling_interval=0.01)

    def unfinished(self):
        return any_row("SELECT 1 FROM procrastinate_jobs WHERE status <> 'succeeded'")


CONTENDERS = {
    "queueops": Queueops,
    "django-tasks-db": TasksDb,
    "django-ox": Ox,
    "dj-queue": DjQueue,
    "huey": Huey,
    "pgqueuer": PgQueuer,
    "procrastinate": Procrastinate,
}
