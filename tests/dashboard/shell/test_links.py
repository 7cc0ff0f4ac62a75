"""Every link on every page."""

from html.parser import HTMLParser
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import pytest

import queueops
from queueops import registry
from queueops.models import Worker
from tests.dashboard.situations import busy_shop, cancelled_inside, enqueue_many, failed
from tests.store.puppet import Puppet, ago

MOST_PAGES = 400


@pytest.fixture(autouse=True)
def few_tasks(monkeypatch):
    """In a whole run, the test modules declare hundreds."""
    monkeypatch.setattr(registry, "available_tasks", lambda: [queueops.get_task("echo")])


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.ids, self.links, self.in_template = set(), [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.ids.add(attributes.get("id"))
        self.in_template |= tag == "template"
        # A template is not on the page, and a link with a command is a button.
        if tag == "a" and not self.in_template and "data-command" not in attributes:
            self.links.append((attributes["href"], "aria-current" in attributes))

    def handle_endtag(self, tag):
        self.in_template &= tag != "template"


def address(url):
    parts = urlsplit(url)
    return parts.path, tuple(sorted(parse_qsl(parts.query)))


def crawl(client):
    """The address of each page that can be reached from the overview, and what is wrong with any link."""
    pages, faults, anchors, pending = {}, [], [], [("", "/queue/")]
    while pending:
        source, url = pending.pop()
        if address(url) in pages:
            continue
        assert len(pages) < MOST_PAGES, f"The links never end: {url}"
        response = client.get(url)
        pages[address(url)] = markup = Markup(response.text)
        if response.status_code != 200 or 'class="callout bad" role="alert"' in response.text:
            faults.append(f"{source} links to {url}, which is refused ({response.status_code})")
        for href, is_current in markup.links:
            target, _, anchor = urljoin(url, href).partition("#")
            if anchor:
                anchors.append((url, target, unquote(anchor)))
            elif address(target) == address(url) and not is_current:
                faults.append(f"{url} links to itself with {href!r}")
            pending.append((url, target))
    for url, target, anchor in anchors:
        if anchor not in pages[address(target)].ids:
            faults.append(f"{url} links to {target}#{anchor}, which is not there")
    return pages, faults


@pytest.mark.slow
def test_every_link_leads_to_another_page_or_to_an_anchor_that_exists(operator, monkeypatch):
    monkeypatch.setattr("queueops.dashboard.jobs.PAGE", 8)
    shop = busy_shop("a&b #c")
    cancelled_inside("charge")
    for error in (OSError("returned 503"), OSError("returned 404")):
        failed(error=error)
    enqueue_many(1, queue_name="unserved")
    queueops.enqueue("echo", run_after=3600)
    Puppet("silent", queues=["quiet"])
    Worker.objects.filter(id="silent").update(heartbeat_at=ago(600), expires_at=ago(300))
    pages, faults = crawl(operator)
    assert faults == []
    assert {address(f"/queue/{path}") for path in shop.pages} <= pages.keys()


@pytest.mark.slow
def test_so_does_every_link_before_the_first_job(operator):
    pages, faults = crawl(operator)
    assert faults == []
    assert len(pages) > 10
