"""A stand-in for the service that alerts go to."""

import http.server
import json
import threading

from tests.support.servers import HOST
from tests.support.waiting import wait_until

SECRET = "T0KEN-in-the-url"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        hook, message = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.tried.append(message)
        if hook.status is None:
            hook.closing.wait()
            return
        if hook.status == 200:
            hook.received.append(message)
        self.send_response(hook.status)
        self.end_headers()
        self.wfile.write(self.path.encode())  # as services do, which quote the request in their errors

    def log_message(self, *args):
        pass


class Webhook(http.server.ThreadingHTTPServer):
    """It answers with its ``status``, or never if that is None."""

    def __init__(self, status=200):
        super().__init__((HOST, 0), _Handler)
        self.status, self.tried, self.received, self.closing = status, [], [], threading.Event()
        self.url = f"json://{HOST}:{self.server_port}/{SECRET}?rto=600"
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def wait_for(self, count, **options):
        wait_until(lambda: len(self.received) >= count, **options)
        return self.received[count - 1]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
