"""Failures are grouped by task, exception and place, and within a group by message."""

import html
import random
import re
import string

import pytest

import queueops
from queueops.models import Cause, Job
from queueops.store import causes
from tests.dashboard.situations import enqueue_many, failed, failure, listed, settle, text
from tests.store.puppet import Puppet


def fail_with(errors, at_a_time=10):
    """Each job's id, in the order of the errors."""
    ids, worker, errors = enqueue_many(len(errors), max_attempts=1), Puppet(), iter(errors)
    while claims := worker.claim(at_a_time):
        settle(worker, [failure(claim, next(errors)) for claim in claims])
    return ids


def messages(client, **query):
    """The count and the link of each message of the groups that have several."""
    pattern = r'<b class="number">([\d,]+)</b>\s*<a[^>]*href="([^"]*)">([^<]*)<'
    found = re.findall(pattern, client.get("/queue/dead/", query).text)
    return {html.unescape(message): (int(count), html.unescape(link)) for count, link, message in found}


def tallies(response):
    return [int(count) for count in re.findall(r'class="tally \w+">(\d+)<', response.text)]


def test_messages_that_differ_only_in_an_id_are_one_and_are_stored_as_few(database, viewer):
    chance = random.Random(6)
    ids = ["".join(chance.choices(string.ascii_letters + string.digits, k=14)) for _ in range(100)]
    fail_with([LookupError(f"No such customer: cus_{each}") for each in ids])
    assert "100 LookupError in echo No such customer: … First seen" in text(viewer.get("/queue/dead/"))
    assert Cause.objects.count() == causes.WHOLE_MESSAGES + 1


def test_each_message_of_a_group_has_its_own_count_and_its_own_jobs(database, viewer, operator):
    errors = [OSError(f"returned {503 if n < 20 else 404} for order {1000 + n}") for n in range(28)]
    ids = fail_with([*errors, OSError("Disk full"), OSError("disk full")])
    assert tallies(viewer.get("/queue/dead/")) == [30]
    found = messages(viewer)
    assert {message: sorted(listed(viewer.get(link))) for message, (_, link) in found.items()} == {
        "returned 503 for order …": ids[:20],
        "returned 404 for order …": ids[20:28],
        "Disk full": [ids[28]],
        "disk full": [ids[29]],
    }
    assert [count for count, _ in found.values()] == [20, 8, 1, 1]
    offers = re.findall(r'href="(/queue/bulk/\?action=requeue[^"]*)"', operator.get("/queue/dead/").text)
    asked = [re.search(r"Requeue (\d+) jobs?\?", text(operator.get(html.unescape(link))))[1] for link in offers]
    assert asked == ["30", "20", "8", "1", "1"]


@pytest.mark.parametrize(
    ("sentence", "rare"),
    [
        ("Twilio error {code}", [30001, 30002, 30003, 30004]),
        ("Twilio said {code}", [30001, 30002, 30003, 30004, 30005]),
        ("payment {id} failed: {code}", [f"reason{letter}" for letter in "abcdefghijkl"]),
    ],
)
def test_a_code_that_repeats_keeps_its_own_count_among_many_rare_ones(viewer, sentence, rare):
    codes = [20429] * 30 + [21610] * 6 + rare
    random.Random(3).shuffle(codes)
    fail_with([OSError(sentence.format(id=5000 + n, code=code)) for n, code in enumerate(codes)])
    largest = [(message, count) for message, (count, _) in messages(viewer).items()]
    assert {(sentence.format(id="…", code=20429), 30), (sentence.format(id="…", code=21610), 6)} <= set(largest)


def test_the_overview_quotes_a_message_only_if_the_whole_group_has_it(viewer):
    fail_with([OSError(f"returned 404 for order {1000 + n}") for n in range(12)])
    assert "“returned 404 for order …”" in text(viewer.get("/queue/"))
    fail_with([OSError("returned 503 for order 1")])
    page = text(viewer.get("/queue/"))
    assert "13 dead letters with 2 different messages" in page
    assert "returned" not in page


def test_the_last_few_of_a_message_stay_together(viewer):
    ids = fail_with([OSError(f"No order {1000 + n}") for n in range(8)])
    for job_id in ids[:6]:
        queueops.requeue(job_id)
    assert "2 OSError in echo No order … First seen" in text(viewer.get("/queue/dead/"))


def test_errors_inside_a_task_group_are_told_apart(viewer):
    inside = [KeyError("email"), KeyError("email"), KeyError("quantity")]
    fail_with([ExceptionGroup("unhandled errors in a TaskGroup", [error]) for error in inside])
    assert {message: count for message, (count, _) in messages(viewer).items()} == {"'email'": 2, "'quantity'": 1}
    assert "3 KeyError in echo" in text(viewer.get("/queue/dead/"))


def test_the_largest_groups_come_first_however_old_they_are(viewer):
    failed(10), failed(9, OSError())
    for n in range(16):
        failed(1, type(f"Rare{n}", (Exception,), {})())
    assert tallies(viewer.get("/queue/dead/")) == [10, 9] + [1] * 13
    assert tallies(viewer.get("/queue/dead/", {"causes": 15})) == [1] * 3


def test_the_rarer_messages_of_a_group_are_on_its_own_page(viewer):
    fail_with([KeyError(letter) for letter in "abcdefgh"])
    group = re.search(r'\?group=(\w+)">2 more messages', viewer.get("/queue/dead/").text)[1]
    assert (len(messages(viewer)), len(messages(viewer, group=group))) == (6, 8)


def test_messages_without_end_are_stored_within_a_limit_and_every_job_still_counts(viewer, monkeypatch):
    monkeypatch.setattr(causes, "WHOLE_MESSAGES", 2)
    monkeypatch.setattr(causes, "MOST_MESSAGES", 3)
    fail_with([ValueError("la " * n) for n in range(2, 12)])
    assert Cause.objects.count() == 4
    assert [count for count, _ in messages(viewer).values()] == [7, 1, 1, 1]
    assert next(iter(messages(viewer))).startswith("Various, such as ValueError: la la")


def test_a_link_to_one_stored_cause_leads_to_its_jobs_and_to_its_group(viewer):
    ids = fail_with([KeyError("a"), KeyError("b")])
    cause = Job.objects.get(id=ids[0]).cause
    assert listed(viewer.get("/queue/jobs/", {"state": "dead", "cause": cause})) == ids[:1]
    assert f'id="cause-{cause}"' in viewer.get("/queue/dead/").text


@pytest.mark.parametrize("prefix", ["", "g", "1" * 16 + "-"])
def test_a_link_to_a_cause_that_is_gone_matches_no_job(viewer, prefix):
    failed()
    assert listed(viewer.get("/queue/jobs/", {"state": "dead", "cause": prefix + "0" * 16})) == []


def test_one_jobs_note_is_not_given_as_that_of_a_whole_group(viewer):
    enqueue_many(2, max_attempts=1)
    Puppet().settle(Puppet().claim(1)[0], "timeout")
    assert "Latest:" not in text(viewer.get("/queue/dead/"))
    Puppet().settle(Puppet().claim(1)[0], "timeout")
    assert "2 timeout in echo Latest:" in text(viewer.get("/queue/dead/"))
