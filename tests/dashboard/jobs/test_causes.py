"""Failures are grouped by task, exception and place, and within a group by message."""

import html
import random
import re
import string
import uuid

import pytest
from hypothesis import Phase, assume, example, given, settings
from hypothesis import strategies as st

import queueops
from queueops.models import Cause, Job
from queueops.store.attempts import causes
from tests.dashboard.situations import client_with, enqueue_many, failed, failure, field, listed, settle, text
from tests.store.puppet import Puppet
from tests.support.databases import delete_all_rows
from tests.workflows.scripts import deploy, outcome_of, scripted  # noqa: F401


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
    assert Cause.objects.count() == 1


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


IDS = {
    "repeating": lambda chance: chance.randrange(395, 415),
    "numbers": lambda chance: chance.randrange(10**6),
    "uuids": lambda chance: uuid.UUID(int=chance.getrandbits(128)),
    "codes": lambda chance: f"SKU-{chance.randrange(10**4):04}",
    "names": lambda chance: "".join(chance.choices("ghijklmnop", k=7)),
}
SHAPES = [
    "Shop {} is rate limited", "Shop {} has no plan", "Shop {} is suspended",
    "missing '{}'", "missing 'address'", "missing 'vat_number'",
    "returned 503 for {}", "returned 404 for {}",
]  # fmt: skip


@settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
@given(
    shapes=st.dictionaries(st.sampled_from(SHAPES), st.sampled_from(sorted(IDS)), min_size=2, max_size=4),
    seed=st.integers(0, 10**6),
)
@example(shapes=dict.fromkeys(SHAPES[:3], "repeating"), seed=1)
@example(shapes=dict.fromkeys(SHAPES[3:6], "codes"), seed=0)
@example(shapes=dict.fromkeys(SHAPES[:2], "names"), seed=3)
def test_each_shape_of_message_is_one_row_whose_button_acts_on_exactly_its_jobs(sqlite, shapes, seed):
    # Nothing tells the word "address" from a name.
    assume(not (shapes.get("missing '{}'") == "names" and "missing 'address'" in shapes))
    delete_all_rows()
    operator, chance = client_with("view_job", "operate_job"), random.Random(seed)
    said = [(shape, shape.format(IDS[ids](chance))) for shape, ids in shapes.items() for _ in range(30)]
    if seed:
        chance.shuffle(said)
    ids = fail_with([OSError(message) for _, message in said])
    rows = messages(operator)
    assert [count for count, _ in rows.values()] == [30] * len(shapes)

    requeued = []
    for _, link in rows.values():
        confirmation = operator.get(link.replace("/jobs/?", "/bulk/?action=requeue&scope=matching&"))
        operator.post("/queue/bulk/", {"run": field(confirmation, "run")})
        ready = set(Job.objects.filter(state="ready").values_list("id", flat=True))
        requeued.append(sorted(ready.difference(*requeued)))
    of_shapes = [[job_id for job_id, (its, _) in zip(ids, said, strict=True) if its == shape] for shape in shapes]
    assert sorted(requeued) == sorted(of_shapes)


def test_a_retry_is_named_and_grouped_by_the_error_behind_it(viewer, deploy):  # noqa: F811
    errors = iter([KeyError("email"), TimeoutError("slow"), TimeoutError("slow")])

    def handler(context):
        try:
            raise next(errors)
        except Exception as error:
            raise queueops.Retry(after=30) from error

    deploy(handler)
    jobs = [outcome_of() for _ in range(3)]
    page = text(viewer.get("/queue/retrying/"))
    assert f"2 TimeoutError in {scripted.name} slow" in page and f"1 KeyError in {scripted.name} 'email'" in page
    assert "the last attempt asked for it." in text(viewer.get(f"/queue/jobs/{jobs[0].id}/"))


def test_the_link_to_a_mended_cause_says_so(viewer):
    [job_id] = failed()
    link = re.search(r'href="(/queue/dead/\?group=\w+)"', viewer.get("/queue/").text)[1]
    queueops.requeue(job_id)
    assert "No dead letter has this cause any more It was KeyError in echo." in text(viewer.get(link))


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
