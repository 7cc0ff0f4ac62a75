"""Tasks that use flow control, and ways to put their jobs where a test wants them."""

import html
import re

import queueops
from queueops.models import Job
from tests.store.puppet import Puppet, report


@queueops.task(name="flowing.hook", ordered_by=lambda customer, **_: customer, max_attempts=1)
def hook(customer, **more):
    pass


@queueops.task(name="flowing.pay", rate="2/h", rate_name="stripe")
def pay():
    pass


@queueops.task(
    name="flowing.call", rate="1/m", rate_by=lambda token: token, ordered_by=lambda token: token, max_running=3
)
def call(token):
    pass


@queueops.task(name="flowing.render", max_running=1, max_running_by=lambda shop: shop)
def render(shop):
    pass


@queueops.task(name="flowing.reindex", debounce=600, unique_by=lambda shop, **_: shop, expires=3600)
def reindex(shop, version=0):
    pass


@queueops.task(name="flowing.log_in", ordered_by=lambda password: password.lower(), max_attempts=1)
def log_in(password):
    pass


@queueops.task(name="flowing.poll", rate="1/h", rate_by=lambda shop: shop)
def poll(shop):
    pass


def stalled(lines, behind=1, ending="error"):
    """The heads of so many lines, which have ended so, and then the jobs behind them."""
    heads = queueops.enqueue_many(hook.prepare(f"c{n}") for n in range(lines))
    worker = Puppet()
    worker.cycle(reports=[report(claim, ending) for claim in worker.claim(lines)])
    return heads, queueops.enqueue_many(hook.prepare(f"c{n}") for n in range(lines) for _ in range(behind))


def why(client, job):
    page = client.get(f"/queue/jobs/{job.id if isinstance(job, Job) else job}/").text
    return html.unescape(re.sub(r"<[^>]+>", "", re.search(r'<p class="why">(.*?)</p>', page)[1]))
