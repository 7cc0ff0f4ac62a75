"""How to install, feed, run and watch each queue. The peers get their best settings."""

import asyncio
import logging
import signal
from collections import Counter
from importlib.resources import files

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


def kind_of(number):
    workload = settings.TRIAL.get("workload")
    return tasks.kind_in_the_mix(number) if workload == "mixed" else workload


def log_the_jobs_lines():
    tasks.logger.addHandler(logging.StreamHandler())
    tasks.logger.setLevel(logging.INFO)
    tasks.logger.propagate = False


class Contender:
    def verify(self, count):
        """Check that the jobs have ended as intended, if the contender can tell."""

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

    def store_batch(self, stamps, then):
        import queueops

        self.batch = queueops.batch(map(tasks.job.prepare, stamps), then=tasks.job.prepare(then))

    def then_completed(self):
        return self.batch.then.state == "completed"

    def completed_members(self):
        return self.batch.jobs.filter(state="completed").count()

    def work(self):
        call_command("runworker", *settings.TRIAL.get("flags", []))

    def unfinished(self):
        return any_row("SELECT 1 FROM queueops_job WHERE state IN ('ready', 'blocked', 'running')")


class QueueopsWorkload(Queueops):
    """Runs the trial's workload, and can tell whether its jobs ended as intended."""

    def __init__(self):
        from tests.bench.workloads import WORKLOADS

        self.workload = WORKLOADS[settings.TRIAL["workload"]]

    def enqueue_many(self, stamps):
        import queueops

        store = queueops.batch if getattr(self.workload, "as_batch", False) else queueops.enqueue_many
        store(self.workload.prepare(stamp, number) for number, stamp in enumerate(stamps))

    def work(self):
        call_command("runworker", *settings.TRIAL.get("flags", []), concurrency=settings.TRIAL["slots"])

    def verify(self, count):
        self.workload.verify(count)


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
            if settings.TRIAL.get("workload") == "async":
                tasks.noop(float(job.payload))
            else:
                await asyncio.to_thread(tasks.noop, float(job.payload))

        self.run(manager.run(batch_size=100))

    def unfinished(self):
        return any_row("SELECT 1 FROM pgqueuer")

    def verify(self, count):
        assert not any_row("SELECT 1 FROM pgqueuer_log WHERE status = 'exception'")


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


class Dbos(Contender):
    """A workflow for each job, on a queue with as many slots as ours has. Its threads keep Django's connections."""

    def __init__(self):
        from dbos import DBOS

        self.url = "postgresql://{user}@{host}:{port}/{name}".format(**ADDRESS, name=DATABASE["NAME"])
        # Without a Conductor key, and with no export of traces, it connects to nothing but its database.
        config = {"name": "bench", "application_version": "1", "enable_otlp": False, "log_level": "WARNING"}
        # Its pool of 20 connections stays, since one of 100 is slower. It is spared a ping before each use of one.
        config |= {"system_database_url": self.url, "db_engine_kwargs": {"pool_pre_ping": False}}
        self.dbos = DBOS(config=config)

        @DBOS.step()
        def charge():
            return 1

        @DBOS.step()
        def mail():
            return 2

        @DBOS.workflow(name="steps")
        def steps(stamp, number):
            found = tasks.for_a_peer(stamp, number)
            return charge() + mail() if kind_of(number) == "steps" else found

    def install(self):
        super().install()
        self.dbos.launch()
        self.dbos.destroy()

    def enqueue_many(self, stamps):
        from dbos import DBOSClient
        from sqlalchemy import create_engine

        client = DBOSClient(system_database_url=self.url)
        with create_engine(self.url.replace("postgresql", "postgresql+psycopg", 1)).begin() as together:
            options = {"queue_name": "bench", "workflow_name": "steps"}
            for number, stamp in enumerate(stamps):
                client.enqueue_in_transaction(together, options, stamp, number)

    def work(self):
        log_the_jobs_lines()
        self.dbos.launch()
        self.dbos.register_queue("bench", worker_concurrency=settings.TRIAL["slots"], polling_interval_sec=0.01)
        signal.pause()

    def unfinished(self):
        return any_row("SELECT 1 FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING')")

    def verify(self, count):
        with connection.cursor() as cursor:
            cursor.execute("SELECT status, COUNT(*) FROM dbos.workflow_status GROUP BY status")
            kinds = Counter(map(kind_of, range(count)))
            intended = Counter(SUCCESS=count - kinds["failing"], ERROR=kinds["failing"])
            assert (found := Counter(dict(cursor.fetchall()))) == intended, found
            cursor.execute("SELECT COUNT(*) FROM dbos.operation_outputs WHERE error IS NULL")
            assert (found := cursor.fetchone()) == (2 * kinds["steps"],), found


class Celery(Contender):
    """On Redis. Like us, it keeps a job until it has run, and stores each result. It has no steps and no limits."""

    def __init__(self):
        import celery

        url = self.url()
        # Its Django fixup looks after database connections around every task, so it is on only for jobs that query.
        fixups = None if settings.TRIAL.get("workload") in ("query", "mixed") else []
        self.app = celery.Celery("bench", broker=url, backend=url, fixups=fixups)
        self.app.conf.update(task_acks_late=settings.TRIAL.get("acks_late", True), worker_prefetch_multiplier=64)
        if settings.TRIAL.get("conn_max_age"):
            self.app.conf.update(CELERY_DB_REUSE_MAX=10**9)
        self.job = self.app.task(name="job")(tasks.for_a_peer)

    def url(self):
        return settings.TRIAL["redis"]

    def install(self):
        super().install()
        self.app.backend.client.flushall()

    def enqueue_many(self, stamps):
        self.sent = [self.job.delay(stamp, number).id for number, stamp in enumerate(stamps)]

    def unfinished(self):
        return self.app.backend.client.exists("celery", "unacked")

    def verify(self, count):
        assert list(map(self._succeeded, self.sent)) == [kind_of(number) != "failing" for number in range(count)]

    def enqueue(self, stamp=0):
        self.job.delay(stamp)

    def store_batch(self, stamps, then):
        from celery import chord

        self.result = chord([self.job.s(stamp) for stamp in stamps])(self.job.si(then))

    def then_completed(self):
        return self._succeeded(self.result.id)

    def completed_members(self):
        return sum(self._succeeded(member.id) for member in self.result.parent.results)

    def _succeeded(self, task_id):
        return self.app.backend.get_task_meta(task_id, cache=False)["status"] == "SUCCESS"

    def work(self):
        log_the_jobs_lines()
        quiet = ["--loglevel=WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat"]
        self.app.worker_main(["worker", *quiet, *settings.TRIAL["flags"]])


class CeleryOnPostgreSQL(Celery):
    """Its broker, PGMQ, and its results are in the project's database."""

    def __init__(self):
        super().__init__()
        address = "{user}@{host}:{port}/{name}".format(**ADDRESS, name=DATABASE["NAME"])
        self.app.conf.update(broker_url=f"pgmq://{address}", result_backend=f"db+postgresql+psycopg://{address}")
        self.app.conf.update(broker_transport_options={"polling_interval": 0.01, "init_extension": False})

    def install(self):
        Contender.install(self)
        connection.cursor().execute(files("pgmq.sql").joinpath("pgmq.sql").read_text())
        self.app.backend.get_task_meta("")  # This makes the tables, for which two workers would race.

    def unfinished(self):
        with connection.cursor() as cursor:
            cursor.execute("SELECT COUNT(*) FROM celery_taskmeta")
            return cursor.fetchone()[0] < len(self.sent)


class CeleryOnQueueops(Celery):
    """The same app and task, with the two settings changed."""

    def url(self):
        return "queueops://"

    def install(self):
        Contender.install(self)

    def work(self):
        call_command("runworker", processes=2)

    unfinished = Queueops.unfinished


CONTENDERS = {
    "queueops": Queueops,
    "queueops-workload": QueueopsWorkload,
    "celery": Celery,
    "celery-on-postgresql": CeleryOnPostgreSQL,
    "celery-on-queueops": CeleryOnQueueops,
    "dbos": Dbos,
    "django-tasks-db": TasksDb,
    "django-ox": Ox,
    "dj-queue": DjQueue,
    "huey": Huey,
    "pgqueuer": PgQueuer,
    "procrastinate": Procrastinate,
}
