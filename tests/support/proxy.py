"""What can stand between a worker and its database server: a faulty network, or PgBouncer."""

import contextlib
import selectors
import socket
import threading

from tests.support.programs import require_program
from tests.support.servers import HOST, PostgreSQL


class Proxy:
    """A TCP relay on loopback that fails on demand. Give a worker `proxy.settings` as its database."""

    def __init__(self, database):
        self.target = (HOST, database.settings["PORT"])
        self.listener = socket.create_server((HOST, 0))
        # Faults are set off by what a client sends, so it has to be readable.
        options = {"postgresql": {"sslmode": "disable"}, "mysql": {"ssl_mode": "DISABLED"}}[database.server.vendor]
        port = self.listener.getsockname()[1]
        self.settings = {"DATABASES": {"default": {**database.settings, "PORT": port, "OPTIONS": options}}}
        self.links = []
        self.swallowing = False
        self.full = False  # It turns new connections away, as a server at its limit does.
        self.trap = None
        self.closing = False
        self.thread = threading.Thread(target=self.accept, daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *exc_info):
        self.closing = True
        self.thread.join()
        self.listener.close()
        self.cut_all()

    def accept(self):
        self.listener.settimeout(0.05)
        while not self.closing:
            with contextlib.suppress(TimeoutError):
                client, _ = self.listener.accept()
                if self.full:
                    client.close()
                    continue
                link = Link(self, client)
                link.start()
                self.links.append(link)

    def cut_all(self):
        links = list(self.links)
        for link in links:
            link.cut = True
        for link in links:
            link.join()

    def go_silent(self, *, new_connections_too=False):
        """Leave every connection half-open for good: nothing passes, and neither end is told."""
        self.swallowing = new_connections_too
        for link in self.links:
            link.silent = True

    def at_commit(self, *, after, action):
        """Call `action(link)` once, just before passing on the COMMIT of a transaction that sent the bytes `after`.

        Returns an event that is set when that has happened.
        """
        sprung = threading.Event()
        self.trap = (after, action, sprung)
        return sprung


class Link(threading.Thread):
    """One relayed connection."""

    def __init__(self, proxy, client):
        super().__init__(daemon=True)
        self.proxy, self.client = proxy, client
        self.silent = proxy.swallowing
        self.cut = self.cut_at_answer = False
        self.transaction = b""

    def lose_the_answer(self):
        self.cut_at_answer = True

    def lose_the_request(self):
        self.cut = True

    def hang(self):
        self.silent = True

    def run(self):
        with (
            contextlib.suppress(OSError),
            self.client,
            socket.create_connection(self.proxy.target) as server,
            selectors.DefaultSelector() as selector,
        ):
            for end, other in ((self.client, server), (server, self.client)):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(end, selectors.EVENT_READ, other)
            while not self.cut:
                for key, _ in selector.select(0.05):
                    if self.silent:
                        selector.unregister(key.fileobj)
                    else:
                        self.relay(key.fileobj, key.data)

    def relay(self, source, destination):
        data = source.recv(65536)
        if not data or (source is not self.client and self.cut_at_answer):
            self.cut = True
        elif source is self.client:
            self.watch(data)
        if not (self.cut or self.silent):
            destination.sendall(data)

    def watch(self, data):
        self.transaction += data
        if b"COMMIT" in data.upper().replace(b"AUTOCOMMIT", b"").replace(b"COMMITTED", b""):
            trap, sent, self.transaction = self.proxy.trap, self.transaction, b""
            if trap and trap[0] in sent:
                self.proxy.trap = None
                trap[1](self)
                trap[2].set()


class PgBouncer(PostgreSQL):
    """Transaction pooling in front of a test's PostgreSQL database."""

    def __init__(self, database):
        super().__init__()
        self.target_port = database.settings["PORT"]
        pooled = {**database.settings, "PORT": self.port, "DISABLE_SERVER_SIDE_CURSORS": True}
        self.settings = {"DATABASES": {"default": pooled}}

    def command(self):
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={self.target_port} user={self.user}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            # Taking turns makes sure that anything left in a session is missed at once.
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        return [require_program("pgbouncer"), "pgbouncer.ini"]
