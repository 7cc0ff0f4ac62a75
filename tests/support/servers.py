"""Throwaway database servers on loopback, for tests and benchmarks. Nothing here needs Django to be set up.

    with PostgreSQL(durable=True) as server:
        DATABASES = {"default": server.create_database("bench")}

By default data lives in memory and is never synced. With `durable=True` it lives in the temporary directory
(or in `parent`) and the server keeps its own defaults for syncing.
"""

import contextlib
import os
import pwd
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.programs import require_module, require_program, skip_missing
from tests.support.waiting import DEADLINE, wait_until

HOST = "127.0.0.1"


def free_port():
    """A port below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            return port


def scratch_parent():
    memory = Path("/dev/shm")
    roomy = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 2**31
    return memory if roomy else None


class Storage:
    """A temporary directory that holds databases."""

    def __init__(self, *, durable=False, parent=None):
        self.durable = durable
        parent = parent or (None if durable else scratch_parent())
        self.directory = Path(tempfile.mkdtemp(prefix="queueops-test-", dir=parent))

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.kill()
        shutil.rmtree(self.directory)

    def start(self):
        pass

    def kill(self):
        pass


class SQLite(Storage):
    vendor = "sqlite"

    def create_database(self, name):
        # Django's untouched settings are the hardest case: a rollback journal and deferred transactions.
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.directory / f"{name}.sqlite3")}

    def drop_database(self, name):
        for file in self.directory.glob(f"{name}.*"):
            file.unlink()

    def url(self, name):
        return f"sqlite:///{self.directory / name}.sqlite3"


@contextlib.contextmanager
def sqlite_locked(database_settings):
    """Keeps every other process out of an SQLite file."""
    with contextlib.closing(sqlite3.connect(database_settings["NAME"], timeout=DEADLINE)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        yield


class Server(Storage):
    """A server process. Subclasses give `command()`, `connect()` and the signal for a quick, clean stop."""

    stop_signal = signal.SIGTERM

    def __init__(self, *, arguments=(), **options):
        super().__init__(**options)
        self.arguments = arguments
        self.port = free_port()
        self.process = None
        self.log = self.directory / "server.log"
        self.account = {}
        if os.geteuid() == 0:  # Database servers refuse to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def spawn(self, command):
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(command, cwd=self.directory, start_new_session=True, **streams, **self.account)

    def start(self):
        self.process = self.spawn([*self.command(), *self.arguments])
        wait_until(self.accepts_connections)

    def accepts_connections(self):
        assert self.process.poll() is None, self.log.read_text(errors="replace")
        try:
            self.connect().close()
        except self.driver().OperationalError:
            return False
        return True

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def kill(self):
        """End the server as a crash would. `start()` brings it back with its data."""
        if self.process is None or self.process.poll() is not None:
            return
        suspend(psutil.Process(self.process.pid))  # So that it forks no child we would miss.
        children = psutil.Process(self.process.pid).children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, children)))

    def restart(self):
        self.stop()
        self.start()

    def execute(self, sql):
        """Run one statement outside any test database, and return its rows."""
        with contextlib.closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def create_database(self, name):
        """Make an empty database and return its entry for settings.DATABASES."""
        self.execute(f"CREATE DATABASE {name}")
        engine = f"django.db.backends.{self.vendor}"
        return {"ENGINE": engine, "NAME": name, "USER": self.user, "HOST": HOST, "PORT": self.port}

    def drop_database(self, name):
        self.execute(f"DROP DATABASE {name}" + (" WITH (FORCE)" if self.vendor == "postgresql" else ""))

    def url(self, name):
        return f"{self.vendor}://{self.user}@{HOST}:{self.port}/{name}"


class PostgreSQL(Server):
    vendor = "postgresql"
    user = "postgres"
    stop_signal = signal.SIGINT

    def driver(self):
        import psycopg

        return psycopg

    def command(self):
        require_module("psycopg", extra="postgres")
        postgres = require_program("postgres")
        if not (self.directory / "data").exists():
            initdb = [require_program("initdb"), "data", "-U", self.user, "-A", "trust", "-E", "UTF8"]
            assert self.spawn([*initdb, "--locale=C", "--no-sync"]).wait() == 0, self.log.read_text()
        options = [f"listen_addresses={HOST}", f"port={self.port}", "unix_socket_directories=", "max_connections=200"]
        options.append("max_prepared_transactions=2")
        if not self.durable:
            # Memory-mapped segments go with the directory, so a killed server leaves none behind.
            options += ["fsync=off", "full_page_writes=off", "shared_buffers=32MB", "dynamic_shared_memory_type=mmap"]
        return [postgres, "-D", "data", *(f"--{option}" for option in options)]

    def connect(self):
        return self.driver().connect(host=HOST, port=self.port, user=self.user, dbname="postgres", autocommit=True)

    def drop_connections(self):
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        self.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")


class Standby(PostgreSQL):
    """A read replica of a running server that lags for ever: it has what was there at first, and replays no more."""

    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def start(self):
        source = [f"--host={HOST}", f"--port={self.primary.port}", f"--username={self.user}"]
        copy = [require_program("pg_basebackup"), "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast"]
        assert self.spawn([*copy, *source, "--no-sync"]).wait() == 0, self.log.read_text()
        super().start()
        self.execute("SELECT pg_wal_replay_pause()")
        wait_until(lambda: self.execute("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])


class MariaDB(Server):
    vendor = "mysql"
    user = "root"

    def driver(self):
        import MySQLdb

        return MySQLdb

    def command(self):
        mariadbd = require_program("mariadbd")
        require_module("MySQLdb", extra="mysql")
        options = [
            "no-defaults",
            f"datadir={self.directory}",
            f"socket={self.directory}/socket",
            f"tmpdir={self.directory}",  # A starting server deletes the temporary tables that it finds there.
            f"bind-address={HOST}",
            f"port={self.port}",
            "skip-grant-tables",  # Needs no system tables, which take seconds to install.
            "character-set-server=utf8mb4",
            "default-time-zone=+05:00",  # Exposes any use of the server's local time.
        ]
        if not self.durable:
            options += ["innodb-log-file-size=16M", "innodb-use-native-aio=0"]
        return [mariadbd, *(f"--{option}" for option in options)]

    def start(self):
        first = self.process is None
        super().start()
        if first:  # InnoDB cannot recover from a crash before it has first written its files out.
            self.restart()

    def connect(self):
        return self.driver().connect(host=HOST, port=self.port, user=self.user, autocommit=True)

    def drop_connections(self):
        others = "command <> 'Daemon' AND id <> CONNECTION_ID()"
        for (session,) in self.execute(f"SELECT id FROM information_schema.processlist WHERE {others}"):
            with contextlib.suppress(self.driver().OperationalError):  # It ended by itself.
                self.execute(f"KILL {session}")


class MySQL(MariaDB):
    """Oracle's server, with its binary log on, as it comes."""

    def command(self):
        mysqld = os.path.realpath(require_program("mysqld"))
        if "MariaDB" in subprocess.check_output([mysqld, "--version"], text=True):  # It answers to that name too.
            skip_missing("MySQL's mysqld (conda-forge has it, as mysql-server)")
        require_module("MySQLdb", extra="mysql")
        command = [mysqld, "--no-defaults", f"--datadir={self.directory}/data", f"--tmpdir={self.directory}"]
        if not self.durable:
            command += ["--innodb-redo-log-capacity=16M", "--innodb-use-native-aio=0", "--innodb-doublewrite=OFF"]
            command += ["--performance-schema=OFF"]
        if not (self.directory / "data").exists():
            assert self.spawn([*command, "--initialize-insecure"]).wait() == 0, self.log.read_text()
        options = [
            f"socket={self.directory}/socket",
            f"bind-address={HOST}",
            f"port={self.port}",
            "mysqlx=OFF",  # It would listen on a fixed port.
            "default-time-zone=+05:00",
        ]
        return [*command, *(f"--{option}" for option in options)]

    def start(self):
        Server.start(self)


def is_stopped(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        threads = [thread.id for thread in psutil.Process(pid).threads()] if psutil.LINUX else [pid]
        return all(psutil.Process(thread).status() in ("stopped", "zombie") for thread in threads)
    return not psutil.pid_exists(pid)


def suspend(process):
    """Returns once every thread has stopped. The signal takes a moment, in which one could still fork."""
    process.suspend()
    wait_until(lambda: is_stopped(process.pid), interval=0.001)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


SERVERS = {"sqlite": SQLite, "postgresql": PostgreSQL, "mariadb": MariaDB}
# Debian has no MySQL, so it is used only where it is asked for by name.
ALL_SERVERS = {**SERVERS, "mysql": MySQL}
