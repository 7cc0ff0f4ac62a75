"""What a search finds, and how its list fills."""

import html
import json
import re
import string
from datetime import UTC, datetime

import pytest

import queueops
from queueops.display.jobs import visibility
from queueops.models import Job
from queueops.queries.jobs import search
from queueops.rules import patterns
from queueops.rules.states import State
from tests.cli.command import cli
from tests.dashboard.situations import POLL, claimed, enqueue_many, failed, failure, listed, next_link, settle, text
from tests.store.puppet import ago
from tests.support.jobs import without_code

pytestmark = pytest.mark.slow_on_servers


def found(q):
    """What a list holds, which is also what a bulk action counts."""
    everywhere = search.Search(tuple(State), visibility.is_visible, q)
    ids = everywhere.find(50).ids
    assert everywhere.count(datetime(2200, 1, 1, tzinfo=UTC)) == len(ids)
    return ids


def get(client, **query):
    return client.get("/queue/jobs/", query)


def steps(client, page):
    """As with JavaScript off: the page, and each that "Search further" leads to."""
    yield page
    while "Search further" in page.text:
        yield (page := client.get(next_link(page)))


@pytest.fixture
def haystack(db, monkeypatch):
    """Thirty jobs, of which a step looks at nine. The oldest two and one in the middle hold a needle."""
    monkeypatch.setattr(search, "WINDOW", 1)
    ids = enqueue_many(30)
    Job.objects.update(changed_at=ago(3600))
    Job.objects.filter(id__in=[ids[0], ids[1], ids[15]]).update(payload='[[],{"value":"needle"}]')
    return ids


def test_a_payload_is_found_as_any_page_prints_it(database):
    kwargs = {"order_id": 48213, "to": {"name": "Émile Иванов", "said": 'a "quote"', "path": "C:\\new (1).txt"}}
    job = without_code("echo").enqueue(7, **kwargs)
    queueops.enqueue(without_code("echo"), {"order_id": 1, "total": 48213, "name": "Emile"})
    printed = ["order_id=48213", '"order_id": 48213', '7, order_id=48213, to={"name": "Émile', "name=émile иванов"]
    for q in (*printed, "émile", "ÉMILE", "ИВАНОВ", 'a "quote"', 'a \\"quote\\"', "C:\\new (1).t", '"Иванов"'):
        assert found(q) == [job.id], q
    for q in ("order_id=8213", '"Иван"', "ивапов", "4.213", "new (1)*", "%", "^", "[a-z]"):
        assert found(q) == [], q


def test_a_line_break_or_a_tab_in_a_payload_is_a_gap(database):
    job = queueops.enqueue(without_code("echo"), {"address": "12 High St\r\nLondon\tUK"})
    for q in ("High St London UK", '"London"', "St\\r\\nLondon"):
        assert found(q) == [job.id], q
    queueops.enqueue(without_code("echo"), {"address": "Low St nLondon"})
    assert found("Low St London") == []


def test_curly_quotes_and_the_blank_of_a_cause_find_what_they_stand_for(database):
    straight, curly = (queueops.enqueue(without_code("echo"), {"name": name}).id for name in ("O'Neil", "O\u2019Neil"))
    (dead,) = failed(error=OSError("Request req_81f: Your card was declined."))
    assert found("o\u2019neil") == [curly, straight]
    assert found("Request …: Your card was declined.") == [dead]
    assert found("Request …: declined") == []


def test_every_database_takes_any_punctuation_as_text(database):
    job = queueops.enqueue("echo", key=string.punctuation + "😀")
    other = queueops.enqueue("echo", {"value": "😀" + string.punctuation})
    assert found(string.punctuation) == [other.id, job.id]
    assert found("~😀") == [job.id]
    assert found("{:}") == []


def test_a_key_a_task_and_an_error_are_found_in_any_case(database):
    (dead,) = failed(error=OSError("Disk is 100% full in ZÜRICH"), task="Mail.Send")
    keyed = queueops.enqueue("echo", key="Invoice:ÅB").id
    assert found("invoice:åb") == found("VOICE:Å") == found('"invoice:åb"') == [keyed]
    assert found("disk is 100%") == found("%") == found("zürich") == found("mail.send") == [dead]


def test_the_error_of_a_job_that_later_succeeded_is_found_but_not_a_secret_in_it(database):
    worker, claim = claimed(kwargs={"password": "hunter-two"}, max_attempts=1)
    settle(worker, [failure(claim, OSError("refused hunter-two\nby the gateway"))])
    Job.objects.get().events.update(at=ago(60))
    queueops.requeue(claim.job_id)
    assert worker.work() == "completed"
    assert found("OSError: refused") == found("the gateway") == [claim.job_id]
    assert found("hunter") == found("refused h") == found("password=h") == []


def test_any_character_matches_itself_and_the_json_that_holds_it():
    for character in (*map(chr, range(32, 128)), *"\N{LATIN SMALL LETTER DOTLESS I}İßǅ😀\xa0"):
        for sought in (character, f"a{character}b"):
            assert re.search(patterns.in_text(sought), sought)
            assert re.search(patterns.in_stored_json(sought), json.dumps([sought]))


def test_one_date_as_from_and_to_is_that_whole_day_in_the_active_time_zone(viewer, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    ids = enqueue_many(4)
    for job_id, moment in zip(ids, ("30T23:59:59.9", "31T00:00", "31T03:00:30", "31T23:59:59.9"), strict=True):
        Job.objects.filter(id=job_id).update(changed_at=datetime.fromisoformat(f"2020-01-{moment}+09:00"))
    assert listed(get(viewer, since="2020-01-31", until="2020-01-31")) == ids[:0:-1]
    assert listed(get(viewer, until="2020-01-30")) == [ids[0]]
    assert listed(get(viewer, since="2020-01-31 03:00", until="2020-01-31 03:00")) == [ids[2]]
    assert listed(get(viewer, since="2020-01-31 00:00", until="2020-01-31 03:00:29")) == [ids[1]]
    assert "To: It is earlier than From" in text(get(viewer, since="1h", until="2h"))


def test_the_job_with_that_id_is_offered_apart_and_is_no_match(operator, admin_client):
    numbered = queueops.enqueue("echo", key="first")
    holder = queueops.enqueue("bill", {"order_id": numbered.id})
    page = get(operator, q=numbered.id, task="bill")
    assert listed(page) == [holder.id]
    assert f"The job with this id The filters do not apply to it. echo #{numbered.id}" in text(page)
    assert f'value="{numbered.id}" form="bulk"' not in page.text
    assert found(str(numbered.id)) == [holder.id]
    assert listed(get(operator, q="first", task="bill")) == []
    in_admin = admin_client.get("/admin/queueops/job/", {"q": numbered.id, "task": "bill"})
    assert list(in_admin.context["cl"].result_list) == [holder]


@pytest.mark.slow_on_servers
def test_one_list_fills_and_says_how_far_it_has_looked(database, viewer, haystack):
    pages = list(steps(viewer, get(viewer, q="needle", state="ready")))
    middle, both = [haystack[15]], [haystack[15], haystack[1], haystack[0]]
    assert list(map(listed, pages)) == [[], middle, middle, both]
    assert "Nothing found yet" in text(pages[0])
    assert "Looked at 18 jobs so far, back to 1 h ago" in text(pages[1])
    assert "Looked at 30 jobs, and none is left." in text(pages[-1])


def test_a_full_page_counts_the_jobs_up_to_its_last(viewer, haystack, monkeypatch):
    monkeypatch.setattr("queueops.dashboard.jobs.PAGE", 2)
    *_, full = steps(viewer, get(viewer, q="needle", state="ready"))
    assert "Looked at 29 jobs so far." in text(full)
    assert listed(viewer.get(next_link(full))) == [haystack[0]]


def test_no_jobs_match_only_once_all_have_been_looked_at(viewer, haystack):
    *before, last = map(text, steps(viewer, get(viewer, q="pin", state="ready")))
    assert before and not any("No jobs match" in said for said in before)
    assert "No jobs match" in last


def test_a_long_search_says_that_it_may_have_missed_a_job_that_changed_and_its_link_finds_that(viewer, haystack):
    first = get(viewer, q="needle")
    queueops.cancel(haystack[0])
    *_, last = steps(viewer, first)
    assert listed(last) == [haystack[15], haystack[1]]
    assert "a job that has arrived or changed since may be missing" in text(last)
    again = viewer.get("/queue/jobs/" + html.unescape(re.search('data-resume="(.*?)"', last.text)[1]))
    assert listed(again) == [haystack[0]]


def test_a_refresh_keeps_the_list_but_for_jobs_that_no_longer_match(viewer, haystack):
    *_, last = steps(viewer, get(viewer, q="needle", state="ready"))
    resume = html.unescape(re.search('data-resume="(.*?)"', last.text)[1])
    queueops.cancel(haystack[1])
    assert listed(viewer.get(f"/queue/jobs/{resume}", headers=POLL)) == [haystack[15], haystack[0]]


def test_a_link_cannot_put_a_job_on_the_list_or_ask_about_its_secret(viewer):
    job = queueops.enqueue(without_code("echo"), {"password": "hunter-two"}, key="for hunter-two")
    assert listed(get(viewer, q="passw", found=job.id, finished=1)) == [job.id]
    for query in ({"q": "hunter"}, {"q": "for hunter-two"}, {"task": "x"}, {"queue": "x"}, {"until": "1h"}):
        assert listed(get(viewer, found=job.id, finished=1, **query)) == [], query
    assert "This link is damaged" in text(get(viewer, found="1-x"))


def test_a_search_goes_the_same_way_whether_or_not_it_has_guessed_a_secret(db, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 2)
    queueops.enqueue_many([without_code("echo").prepare(password="hunter-two")] * 40)
    for guess in ("hunter", "gather") * 3:
        queueops.enqueue("echo", {"value": guess})
    right, wrong = (search.Search((State.READY,), visibility.is_visible, q).find(3) for q in ("hunter", "gather"))
    assert len(right.ids) == len(wrong.ids) == 3
    assert (right.rest, right.looked, right.stopped_early) == (wrong.rest, wrong.looked, wrong.stopped_early)


def test_a_whole_key_is_found_at_once_and_listed_once(viewer, haystack):
    old = queueops.enqueue("echo", key="invoice 7")
    Job.objects.filter(id=old.id).update(changed_at=ago(7200))
    assert {tuple(listed(page)) for page in steps(viewer, get(viewer, q="invoice 7", state="ready"))} == {(old.id,)}


@pytest.mark.slow_on_servers
def test_a_few_retrying_jobs_are_found_at_once_among_many_scheduled_ones(database, viewer, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 1)
    retrying = [*failed(error=OSError(), max_attempts=2), *failed(error=KeyError(), max_attempts=2)]
    enqueue_many(20, run_after=3600)
    page = viewer.get("/queue/retrying/")
    assert listed(page) == retrying[::-1]
    assert "Search further" not in page.text


def test_the_command_line_finds_the_same(haystack):
    def ids(*words):
        return [job["id"] for job in cli("jobs", "--json", "--search", *words).json]

    assert ids("VALUE=needle") == [haystack[15], haystack[1], haystack[0]]
    assert "changed meanwhile may be missing" in cli("jobs", "--search", "needle").err
    assert ids("needle", "--state", "dead") == ids("needle", "--task", "other") == []
    assert "Only 2 are listed" in cli("jobs", "--search", "needle", "--limit", 2).err
    assert f"queueops show {haystack[3]}" in cli("jobs", "--search", f"#{haystack[3]}").err
    assert "from 1 to 255 characters" in cli("jobs", "--search", " ", code=2).err
