"""A relay on loopback that adds a millisecond to each round trip, as there is between two zones of a cloud."""

import contextlib
import select
import socket
import subprocess
import sys
import time
from collections import deque

HOST = "127.0.0.1"
ROUND_TRIP = 0.001  # seconds
OVERHEAD = 0.0001  # of the relay itself, and of waking from a sleep


@contextlib.contextmanager
def far_from(port):
    """Gives the port to connect to instead. The relay has a process of its own, which ends with its input."""
    command = [sys.executable, __file__, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        yield int(relay.stdout.readline())


def serve(port):
    listener = socket.create_server((HOST, 0))
    print(listener.getsockname()[1], flush=True)
    other_end, clients, delayed = {}, set(), deque()

    def deliver(destination, data):
        if data:
            with contextlib.suppress(OSError):
                destination.sendall(data)
        else:
            other_end.pop(destination, None)
            destination.close()

    while True:
        wait = max(delayed[0][0] - time.monotonic(), 0) if delayed else None
        for source in select.select([sys.stdin, listener, *other_end], [], [], wait)[0]:
            if source is sys.stdin:
                return
            if source is listener:
                client, server = listener.accept()[0], socket.create_connection((HOST, port))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                other_end |= {client: server, server: client}
                clients.add(client)
            elif source in other_end:
                data = b""
                with contextlib.suppress(OSError):
                    data = source.recv(1 << 20)
                destination = other_end[source] if data else other_end.pop(source)
                # The whole delay is on the way to the server. Two shorter sleeps would be less exact.
                if source in clients:
                    delayed.append((time.monotonic() + ROUND_TRIP - OVERHEAD, destination, data))
                else:
                    deliver(destination, data)
                if not data:
                    source.close()
        while delayed and delayed[0][0] <= time.monotonic():
            deliver(*delayed.popleft()[1:])


if __name__ == "__main__":
    serve(int(sys.argv[1]))
