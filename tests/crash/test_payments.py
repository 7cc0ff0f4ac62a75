"""A worker is killed at every point around two steps that call a payment server."""

import http.client
import http.server
import threading
from collections import Counter

import pytest
from asgiref.sync import sync_to_async

import queueops
from tests.support.board import board as shared_board
from tests.support.jobs import reaches, where
from tests.support.servers import HOST

pytestmark = pytest.mark.slow_on_servers

# Each point, the step that is open there, and whether the server has seen that step.
POINTS = {
    "before": (None, False),
    "entering charge": ("charge", False),
    "leaving charge": ("charge", True),
    "between": (None, False),
    "entering payout": ("payout", False),
    "leaving payout": ("payout", True),
    "after": (None, False),
}


class Payment:
    """One job's calls to the server. Until the restart, it stops for good at its point."""

    def __init__(self, context, port, stop_at):
        self.job_id, self.port, self.stop_at = context.job_id, port, stop_at

    def reach(self, point):
        if point == self.stop_at:
            shared_board.note("stopped")
            shared_board.wait_at("restarted")

    def send(self, step):
        self.reach(f"entering {step}")
        server = http.client.HTTPConnection(HOST, self.port)
        server.request("POST", f"/{self.job_id}/{step}")
        receipt = server.getresponse().read().decode()
        server.close()
        self.reach(f"leaving {step}")
        return receipt


@queueops.task(takes_context=True)
def pay(context, port, stop_at):
    payment = Payment(context, port, stop_at)
    payment.reach("before")
    charge = context.once("charge", lambda: payment.send("charge"))
    payment.reach("between")
    payout = context.once("payout", lambda: payment.send("payout"))
    payment.reach("after")
    return [charge, payout]


@queueops.task(takes_context=True)
async def pay_asynchronously(context, port, stop_at):
    payment = Payment(context, port, stop_at)
    reach, send = sync_to_async(payment.reach), sync_to_async(payment.send)
    await reach("before")
    charge = await context.aonce("charge", lambda: send("charge"))
    await reach("between")
    payout = await context.aonce("payout", lambda: send("payout"))
    await reach("after")
    return [charge, payout]


class Provider(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"receipt {self.path}".encode())


@pytest.fixture
def provider():
    with http.server.ThreadingHTTPServer((HOST, 0), Provider) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_a_kill_at_any_point_never_repeats_a_payment(database, workers, board, provider):
    stops = {task.enqueue(provider.server_port, point): point for task in (pay, pay_asynchronously) for point in POINTS}
    doomed = workers.start("--concurrency", len(stops), tasks=[__name__])
    board.wait_for("stopped", len(stops))
    doomed.kill()
    board.open("restarted")
    workers.start(tasks=[__name__])

    for job, point in stops.items():
        open_step, seen = POINTS[point]
        reaches(job, "quarantined" if open_step else "completed")
        if open_step:
            assert where(job) == "quarantined uncertain"
            assert job.steps.get(finished_at=None).name == open_step
            assert provider.requests.count(f"/{job.id}/{open_step}") == seen
            answer = {"result": f"receipt /{job.id}/{open_step}"} if seen else {}
            queueops.requeue(job.id, actor="ops", note="asked the provider", happened=seen, **answer)

    for job in stops:
        assert reaches(job, "completed").result == [f"receipt /{job.id}/charge", f"receipt /{job.id}/payout"]
    assert Counter(provider.requests) == {f"/{job.id}/{step}": 1 for job in stops for step in ("charge", "payout")}
