"""`queueops serve`: the dashboard in this process, workers in their own, until a signal stops them all."""

import errno
import logging
import secrets
import shlex
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import psutil
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection
from waitress.server import create_server

from queueops import registry
from queueops.conf import config
from queueops.site import chores, environment
from queueops.site.supervisor import SupervisedWorker
from queueops.store.upkeep import backup

logger = logging.getLogger("queueops.serve")

OPERATOR = "operator"


def serve(host: str, port: int, workers: Sequence[Sequence[str]], say: Callable[[str], None]) -> None:
    """`workers` holds the `runworker` arguments of each worker to keep running."""
    signals: list[int] = []
    stopping = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP. Under nohup, a closed terminal is not a request to stop.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        stopping.append(signal.SIGHUP)
    for number in stopping:
        signal.signal(number, lambda number, frame: signals.append(number))

    # Everything that can be refused comes before the password, which is shown only once.
    listener = _listen(host, port)
    config()
    registry.discover()
    environment.secret_key()
    _migrate()
    server = _web_server(listener)
    threading.Thread(target=server.run, daemon=True).start()
    say(f"Dashboard: {_address(host, listener)}\nDatabase:  {_database()}\n{_login()}\nPress Ctrl-C to stop.")

    stopped = threading.Event()
    threads = chores.start(stopped)
    _supervise([SupervisedWorker(arguments) for arguments in workers], signals)
    stopped.set()
    server.task_dispatcher.shutdown(cancel_pending=False)
    for thread in threads:
        thread.join(5)


def _migrate() -> None:
    if backup.is_backup():
        raise ImproperlyConfigured(
            f"{_database()} is a backup, and its jobs may have run since it was taken. "
            "Build a database from it with `queueops restore SOURCE DEST`."
        )
    call_command("migrate", interactive=False, verbosity=0, skip_checks=False)


def _web_server(listener: socket.socket) -> Any:
    public = environment.public_url()
    scheme = public.scheme if public else "http"
    if scheme == "https":
        # Every request now counts as HTTPS, so Django no longer sees a form from the local address as the site's own.
        port = listener.getsockname()[1]
        local = [f"http://{host}:{port}" for host in ("localhost", "127.0.0.1", "[::1]")]
        settings.CSRF_TRUSTED_ORIGINS = [*settings.CSRF_TRUSTED_ORIGINS, *local]
    return create_server(
        get_wsgi_application(),
        sockets=[listener],
        threads=8,
        ident="queueops",
        url_scheme=scheme,
        # Django ignores a proxy's headers unless a setting, such as SECURE_PROXY_SSL_HEADER, says to believe them.
        clear_untrusted_proxy_headers=False,
    )


def _supervise(workers: list[SupervisedWorker], signals: list[int]) -> None:
    while not signals:
        for worker in workers:
            worker.keep_running()
        time.sleep(0.1)
    logger.info("Stopping once running jobs have finished; press Ctrl-C again to abort them")
    while any(worker.running for worker in workers):
        if signals:
            signals.pop()
            for worker in workers:
                worker.ask_to_stop()
        time.sleep(0.1)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {port} on {host} is already in use. Stop what is using it, or choose another --port."
        else:
            problem = f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        raise ImproperlyConfigured(problem) from error
    names = [host]
    if listener.getsockname()[0] in {"0.0.0.0", "::"}:
        addresses = [address for interface in psutil.net_if_addrs().values() for address in interface]
        names += [socket.gethostname(), *(each.address for each in addresses if each.family == listener.family)]
    settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, *map(environment.bracketed, names)]
    return listener


def _address(host: str, listener: socket.socket) -> str:
    local = f"http://{environment.bracketed(host)}:{listener.getsockname()[1]}/"
    public = environment.public_url()
    return f"{public.geturl()} (listening on {local})" if public else local


def _database() -> str:
    name = connection.settings_dict["NAME"]
    return str(name) if connection.vendor == "sqlite" else f"{name} ({connection.display_name})"


def _login() -> str:
    users: Any = get_user_model().objects
    if users.exists():
        program = [sys.executable, sys.argv[0]] if sys.argv[0].endswith(".py") else sys.argv[:1]
        command = shlex.join([*program, "changepassword", users.earliest("pk").get_username()])
        return f"Lost your password? Run: {'QUEUEOPS_DEMO=1 ' * environment.is_demo()}{command}"
    password = secrets.token_hex(12)
    users.create_superuser(OPERATOR, password=password)
    return f"Username:  {OPERATOR}\nPassword:  {password}\nThe password is shown only this once."
