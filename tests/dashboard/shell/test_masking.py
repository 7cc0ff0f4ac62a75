import json
import re

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import queueops
from queueops.masking import mask_for
from queueops.models import Audit, Cause, Event, Job, Key, Log, Step
from queueops.rules.secrets.masks import MASKED
from queueops.rules.text import storable
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard import leaky
from tests.dashboard.situations import PAGES, claimed, ended, failure, field, listed, next_link, settle, text
from tests.store.puppet import expire, mark, recover, save_output
from tests.support.jobs import reaches, without_code

SECRET = "hunter-two"


def test_the_setting_adds_to_the_list_of_words(settings):
    settings.QUEUEOPS = {"MASK": ["iban"]}
    assert mask_for("echo", "[[], {}]").value({"IBAN": "x", "token": "y"}) == {"IBAN": MASKED, "token": MASKED}


def test_no_page_shows_a_secret_even_where_an_error_or_a_log_quotes_it(operator):
    worker, claim = claimed(kwargs={"login": {"password": SECRET}}, max_attempts=1)
    save_output(claim, f"trying {SECRET}")
    mark(claim, "start", "log in")
    mark(claim, "finish", "log in", json.dumps({"token": "from-the-step"}))
    settle(worker, [failure(claim, ValueError(f"refused {SECRET}"))])
    done = ended("returned", {"token": "from-the-result"})
    large = ended("returned", kwargs={"password": SECRET, "value": "x" * 20_000})
    for path in (*PAGES, *(f"jobs/{job_id}/" for job_id in (claim.job_id, done.id, large.id))):
        page = operator.get(f"/queue/{path}").text
        assert SECRET not in page, path
        assert "from-the" not in page, path
    assert f"refused {MASKED}" in text(operator.get(f"/queue/jobs/{claim.job_id}/"))


def test_a_search_cannot_spell_a_secret_out(operator):
    job = ended("error", kwargs={"user": "annabel", "password": SECRET}, max_attempts=1)
    assert listed(operator.get("/queue/jobs/?q=annab")) == [job.id]
    assert listed(operator.get("/queue/jobs/?q=hunter")) == []
    assert "Nothing to do" in text(operator.get("/queue/bulk/?action=cancel&scope=matching&q=hunter"))


def test_nor_can_the_links_between_its_pages(operator, admin_client):
    queueops.enqueue_many([without_code("echo").prepare(password=SECRET)] * 120)
    Event.objects.update(note=f"with {SECRET}")
    assert next_link(operator.get("/queue/jobs/?q=passw"))
    assert not next_link(operator.get("/queue/jobs/?q=hunter"))
    for page, visible in (("job", "passw"), ("event", "with")):
        has_more = ["after=" in admin_client.get(f"/admin/queueops/{page}/?q={q}").text for q in (visible, "hunter")]
        assert has_more == [True, False]


def everything_shown(client):
    """By its address: each page, admin page and plain command that says anything of a job."""
    jobs = list(Job.objects.values_list("id", flat=True))
    paths = [f"/queue/{path}" for path in (*PAGES, *(f"jobs/{job_id}/" for job_id in jobs))]
    paths += ["/admin/queueops/job/", *(f"/admin/queueops/job/{job_id}/change/" for job_id in jobs)]
    events = Event.objects.exclude(note="", detail="", step="").values_list("id", flat=True)
    paths += ["/admin/queueops/event/", *(f"/admin/queueops/event/{event_id}/change/" for event_id in events)]
    pages = {path: client.get(path) for path in paths}
    assert {page.status_code for page in pages.values()} == {200}
    commands = [("jobs",), ("status",), *(("show", job_id) for job_id in jobs)]
    # A CSRF token is random letters, and now and then spells a short secret.
    texts = {path: re.sub(r'"\w{64}"', "", page.text) for path, page in pages.items()}
    return texts | {words: cli(*words).out for words in commands}


def leaks(shown, secret):
    """The secrets here are made of words that occur nowhere else, and that no escape changes."""
    words = [*re.findall(r"[qzx]{4}", secret), *(way(secret)[8:24] for way in leaky.OPAQUE if len(secret) > 18)]
    return {(where, word) for where, said in shown.items() for word in words if word in said}


JOINTS = st.text("\\'\"<>&% +/=\n\t9é😀", min_size=1, max_size=3)
SECRETS = st.lists(JOINTS, min_size=1, max_size=4).map(lambda joints: "qzxq" + "".join(f"{j}xqzz" for j in joints))
NO_SHRINKING = [Phase.explicit, Phase.generate]  # Each example opens dozens of pages.
LONG = "".join(f"qzxq{number}" for number in range(100))[:555]


def start_afresh():
    for model in (Event, Step, Log, Key, Job, Cause, Audit):
        model.objects.all()._raw_delete("default")


@pytest.mark.slow
@settings(max_examples=5, phases=NO_SHRINKING)
@given(secret=SECRETS)
@example(secret="qzxq9\\mxqzz")
@example(secret=LONG)
def test_a_secret_that_a_handler_prints_in_every_ordinary_way_is_neither_stored_nor_shown(db, admin_client, secret):
    start_afresh()
    leaky.sign_in.using(key=f"key-{secret[:200]}").enqueue("ann", secret)
    leaky.sign_in.enqueue("ann", password=secret, in_a_step=True)
    run_jobs()
    assert set(Job.objects.values_list("state", flat=True)) == {"dead", "quarantined"}
    stored = [*Job.objects.values_list("error", "progress"), *Log.objects.values_list("text")]
    stored += [*Cause.objects.values_list("message"), *Event.objects.filter(state="dead").values_list("note", "detail")]
    assert MASKED in Log.objects.first().text
    assert leaks({"stored": str(stored)} | everything_shown(admin_client), secret) == set()


@pytest.mark.slow
@settings(max_examples=2, phases=NO_SHRINKING)
@given(secret=SECRETS)
@example(secret=LONG)
@example(secret="qzxq/99/xqzz")  # The digits are blanked in the message of its cause.
def test_nor_is_one_shown_that_an_earlier_release_stored(db, admin_client, secret):
    start_afresh()
    said = " ".join(way(secret) for way in leaky.WAYS)
    for ends in ("dead", "running", "quarantined"):
        worker, claim = claimed(kwargs={"password": secret}, max_attempts=1, queue=ends)
        save_output(claim, said, {"done": 1, "total": 2, "note": storable(f"at {secret}", 200)})
        if ends == "dead":
            settle(worker, [failure(claim, ValueError(f"refused {secret} {said}"))])
        elif ends == "quarantined":
            mark(claim, "start", "charge")
            expire(claim)
            recover()
            mark(claim, "finish", "charge", json.dumps({"token": "qzxqqzxq", "said": said}))
    assert leaks(everything_shown(admin_client), secret) == set()


def test_a_step_whose_name_holds_a_secret_is_answered_by_its_number(operator):
    _, claim = claimed(kwargs={"tokens": ["qzxq-one", "qzxq-two"]})
    for token in ("qzxq-one", "qzxq-two"):
        mark(claim, "start", f"push {token}")
    expire(claim)
    recover("dead")
    first, second = Step.objects.order_by("id")
    refusal = cli("requeue", claim.job_id, "--happened", code=4).err
    assert f"'#{second.id}' (push {MASKED})" in refusal
    cli("requeue", claim.job_id, "--did-not-happen", "--step", f"#{second.id}")
    page = operator.get(f"/queue/jobs/{claim.job_id}/")
    answer = {"answer": "happened", "note": "sent", "seen": field(page, "seen"), "step": field(page, "step")}
    assert "Requeued" in text(operator.post(f"/queue/jobs/{claim.job_id}/resolve/", answer, follow=True))
    assert Step.objects.get(finished_at__isnull=False) == first
    assert "qzxq" not in refusal + page.text + operator.get("/queue/audit/").text


def test_a_worker_prints_no_secret(sqlite, workers):
    job = leaky.sign_in.enqueue("ann", "qzxq9\\mxqzz")
    output = workers.burst(tasks=[leaky.__name__]).output
    assert reaches(job, "dead").args[1] == "qzxq9\\mxqzz"
    assert f"refused {MASKED}" in output
    assert leaks({"output": output}, job.args[1]) == set()
