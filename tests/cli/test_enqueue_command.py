import json
from datetime import timedelta

import pytest
from django.db import connection

from queueops.cli import payloads
from queueops.models import Job
from tests.cli.command import cli

pytestmark = pytest.mark.usefixtures("db")


def test_a_job_is_stored_with_its_options_and_who_asked(database):
    flags = ["--queue", "slow", "--priority", -5, "--run-after", "2h", "--max-attempts", 3, "--actor", "ann"]
    printed = cli("enqueue", "echo", *flags, '{"value": [1, "é"]}', "--note", "by hand", "--json").json
    job = Job.objects.get(id=printed["id"])
    assert (job.kwargs, job.queue, job.priority, job.max_attempts) == ({"value": [1, "é"]}, "slow", -5, 3)
    assert job.run_after - job.enqueued_at == timedelta(hours=2)
    assert printed["state"] == "scheduled"
    assert list(job.events.values_list("actor", "note")) == [("ann", "by hand")]


def test_a_key_gives_the_same_job_back_and_refuses_another_request():
    first = cli("enqueue", "echo", '{"value": 1}', "--key", "k", "--json").json
    assert cli("enqueue", "echo", '{"value": 1}', "--key", "k", "--json").json == first
    assert "payload" in cli("enqueue", "echo", '{"value": 2}', "--key", "k", code=4).err
    assert Job.objects.count() == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["{value: 1}"], "single quotes"),
        (["[1]"], "found an array"),
        ([""], "not valid JSON"),
        (['{"value": NaN}'], "value"),
        (['{"valeu": 1}'], "unexpected keyword argument 'valeu'"),
        (["--run-after", "nan"], "not a duration"),
        (["--run-after=-5"], "not a duration"),
        (["--run-after", "2030-01-31T09:00"], "has no time zone"),
        (["--max-attempts", "0"], "max_attempts"),
        (["--key", ""], "key"),
        (["{}", "--file", "-"], "not both"),
        (["--file", "no-such-file"], "Cannot read no-such-file"),
        (["--file", "-", "--key", "same"], "its own key"),
        (["--file", "-", "--encoding", "base64"], "not an encoding"),
    ],
)
def test_bad_input_names_its_cause_and_creates_no_job(words, message):
    assert message in cli("enqueue", "echo", *words, code=2).err
    assert not Job.objects.exists()


def test_an_unknown_task_is_enqueued_with_a_warning():
    assert "Did you mean record?" in cli("enqueue", "recrod").err
    assert Job.objects.get().task == "recrod"


def test_a_file_from_windows_becomes_jobs_in_order_and_a_key_pattern_makes_it_safe_to_repeat(database, tmp_path):
    path = tmp_path / "orders.jsonl"
    path.write_text('{"value": "Zoë"}\r\n\r\n{"value": 2}\r\n', encoding="utf-16")
    first = cli("enqueue", "echo", "--file", path, "--key", "order:{value}", "--json").json
    assert cli("enqueue", "echo", "--file", path, "--key", "order:{value}", "--json").json == first
    assert [(job.id, job.key, job.kwargs) for job in Job.objects.order_by("id")] == [
        (first["ids"][0], "order:Zoë", {"value": "Zoë"}),
        (first["ids"][1], "order:2", {"value": 2}),
    ]


@pytest.mark.parametrize("bad", ['{"value": oops}', '{"value": 1e999}', '{"other": 1}', "null"])
def test_one_bad_line_after_many_good_ones_is_named_and_nothing_is_stored(bad):
    lines = [json.dumps({"value": n}) for n in range(2500)] + ["", bad, "{}"]
    done = cli("enqueue", "echo", "--file", "-", stdin="\n".join(lines).encode(), code=2)
    assert "standard input, line 2502:" in done.err
    assert not Job.objects.exists()


def test_a_key_conflict_in_a_file_names_the_key_and_stores_nothing():
    stdin = b'{"n": 1, "x": 1}\n{"n": 2}\n\n{"n": 1, "x": 2}\n'
    done = cli("enqueue", "elsewhere", "--file", "-", "--key", "n:{n}", stdin=stdin, code=4)
    assert "The key 'n:1'" in done.err
    assert not Job.objects.exists()


def test_an_empty_file_is_not_passed_over_in_silence():
    assert "The input is empty" in cli("enqueue", "echo", "--file", "-").err


def test_no_transaction_is_open_while_the_input_is_read(monkeypatch):
    read, in_transaction = payloads.read, []

    def watched(*args):
        for item in read(*args):
            in_transaction.append(connection.in_atomic_block)
            yield item

    monkeypatch.setattr(payloads, "read", watched)
    assert "Enqueued 2,500 jobs" in cli("enqueue", "echo", "-", stdin=b"{}\n" * 2500).out
    assert set(in_transaction) == {False}


def test_standard_input_that_is_closed_or_cut_short_is_refused_in_plain_words():
    assert "standard input: it is closed" in cli("enqueue", "echo", "-", stdin=None, code=2).err
    assert "cut short? No job was enqueued." in cli("enqueue", "echo", "-", stdin=b"[{},", code=2).err
