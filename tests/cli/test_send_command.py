import pytest

from queueops.models import Audit
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.support.jobs import fresh
from tests.workflows.tasks import approve, nap, suspended

pytestmark = pytest.mark.usefixtures("db")


def received(job):
    run_jobs()
    assert fresh(job).state == "completed"
    return fresh(job).result


def test_a_sent_value_resumes_the_job_and_only_the_same_one_may_follow():
    job = suspended(approve)
    shown = cli("show", job.id).out
    assert "until a value is sent for “approval”" in shown and f"queueops send {job.id} approval JSON" in shown
    said = cli("send", job.id, "approval", "--actor", "ann", '{"by": "finance"}', "--note", "by phone")
    assert "now ready" in said.out and not said.err
    assert job.events.filter(actor="ann", note="by phone", step="approval").count() == 1
    assert list(Audit.objects.values_list("action", "actor")) == [("send", "ann")]
    assert cli("send", job.id, "approval", '{"by":"finance"}', "--json").json["repeated"]
    assert "another value" in cli("send", job.id, "approval", "false", code=4).err
    assert received(job) == {"by": "finance"}
    assert 'approval  receive  received: {"by": "finance"}' in cli("show", job.id).out


def test_a_value_may_come_early_and_may_be_null():
    job = approve.enqueue()
    assert cli("send", job.id, "approval", "null", "--json").json["early"]
    assert received(job) is None


def test_a_misspelt_name_is_pointed_out():
    job = suspended(approve)
    assert "still waiting for a value named 'approval'" in cli("send", job.id, "aproval", "true").err


@pytest.mark.parametrize(("encoding", "flags"), [("utf-8-sig", []), ("utf-16", []), ("cp1252", ["--encoding=cp1252"])])
def test_a_value_is_read_from_a_file_or_standard_input(tmp_path, encoding, flags):
    job, data = suspended(approve), '[\r\n  "Zürich", 2\r\n]\r\n'.encode(encoding)
    (tmp_path / "value.json").write_bytes(data)
    cli("send", job.id, "approval", "--file", tmp_path / "value.json", *flags)
    assert "already has" in cli("send", job.id, "approval", "--file", "-", *flags, stdin=data).out
    assert received(job) == ["Zürich", 2]


def test_bad_input_is_explained_and_sends_nothing(tmp_path):
    job = suspended(approve)
    for words, stdin, said in [
        (["yes"], b"", "A string needs its own quotes"),
        ([], b"", "send null"),
        (["NaN"], b"", "JSON"),
        (['{"a": 1, "a": 2}'], b"", "appears twice"),
        (["1", "--file", "-"], b"1", "not both"),
        (["--file", tmp_path / "missing"], b"", "No such file"),
        (["--file", "-"], b" \n", "it is empty"),
        (["--file", "-"], None, "it is closed"),
        (["--file", "-"], b"1\n2\n", "standard input, line 2"),
        (["--file", "-"], b'"Z\xfcrich"', "--encoding"),
    ]:
        assert said in cli("send", job.id, "approval", *words, stdin=stdin, code=2).err
    assert fresh(job).suspended


def test_a_value_for_no_job_for_another_kind_of_step_or_after_the_timeout_is_refused():
    assert "does not exist" in cli("send", 999_999, "approval", "1", code=3).err
    sleeper = suspended(nap, 3600)
    assert "not of receive()" in cli("send", sleeper.id, "nap", "1", code=4).err
    assert f"queueops run-now {sleeper.id}" in cli("show", sleeper.id).out
    late = suspended(approve, 60)
    assert "Waits until" in cli("show", late.id).out
    run_jobs(scheduled=True)
    assert "too late" in cli("send", late.id, "approval", "1", code=4).err
    assert "approval  receive  timed out" in cli("show", late.id).out
