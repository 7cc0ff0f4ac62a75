import io
import json
import re
import shlex

import pytest
from django.core.management import call_command

import queueops
from queueops.cli.confirmations import ADVICE
from queueops.exceptions import TransitionCode
from queueops.management.commands.queueops import Command
from queueops.models import Audit, Job, Log, Step
from tests.cli.command import cli
from tests.dashboard.situations import cancelled_inside
from tests.store.puppet import Puppet, ago, expire, mark, recover
from tests.support.databases import connected_to
from tests.support.jobs import fresh, where

pytestmark = pytest.mark.usefixtures("db")


def ended(ending, task="fail", **kwargs):
    job = queueops.enqueue(task, kwargs)
    Puppet().work(ending)
    return job


def lost_inside_a_step(*names):
    job = queueops.enqueue("echo")
    claim = Puppet().claim_one()
    for name in names or ["charge"]:
        mark(claim, "start", name)
    expire(claim)
    recover()
    return job, claim


def test_every_subcommand_explains_itself_with_examples_that_parse():
    names = re.findall(r"^    ([a-z-]+)", cli().out, re.MULTILINE)
    assert {"serve", "worker", "enqueue", "status", "show", "health", "run-now", "after-restore"} <= set(names)
    parser = Command().create_parser("manage.py", "queueops")
    for name in names:
        examples = cli(name, "--help").out.partition("examples:\n")[2].splitlines()
        assert examples
        for example in examples:
            command = re.sub(r"\$\(.*\)| [|<] .*", "", example)
            assert parser.parse_args(shlex.split(command)[2:]).run.__name__ == name.replace("-", "_")


def test_status_counts_by_queue_and_state_and_shows_pauses_and_workers(database):
    ended("error")
    queueops.enqueue("echo", queue_name="mail")
    queueops.enqueue("echo", queue_name="mail", run_after=60)
    queueops.pause("mail", actor="ann", reason="provider down")
    status = cli("status", "--json").json
    assert {state: n for state, n in status["counts"].items() if n} == {"dead": 1, "ready": 1, "scheduled": 1}
    assert status["queues"]["mail"]["counts"]["ready"] == 1
    assert [(worker["id"], worker["verdict"]) for worker in status["workers"]] == [("ann", "unknown")]
    assert "mail is paused by ann: provider down" in cli("status").out


def test_it_can_be_called_from_python():
    call_command("queueops", "status", "--json", stdout=(out := io.StringIO()))
    assert json.loads(out.getvalue())["queues"] == {}


def test_jobs_filters_and_says_when_there_are_more():
    dead = ended("error")
    newest = [queueops.enqueue("echo") for _ in range(3)][-1]
    assert [job["id"] for job in cli("jobs", "--state", "dead", "--json").json] == [dead.id]
    done = cli("jobs", "--limit", 1, "--json")
    assert [job["id"] for job in done.json] == [newest.id]
    assert "raise --limit" in done.err


def test_show_gives_the_evidence_and_the_choices_for_an_open_step(database):
    job, claim = lost_inside_a_step()
    mark(claim, "finish", "charge", '"ch_1"')
    text = cli("show", job.id).out
    assert "is quarantined (uncertain)" in text
    assert re.search(r"charge +once +OPEN .* ann", text)
    assert re.search(r'late_outcome .*it happened: "ch_1"', text)
    assert f"queueops requeue {job.id} --did-not-happen" in text


def test_show_masks_secrets_and_control_characters_but_its_json_is_exact():
    kwargs = {"password": "correct horse", "text": "\x9b2J \ud800"}
    job = queueops.enqueue("elsewhere", kwargs, note="\x1b[2J correct horse")
    text = cli("show", job.id).out
    assert not re.search("correct horse|[\x1b\x9b\ud800]", text)
    assert cli("show", job.id, "--json").json["kwargs"] == kwargs


def test_control_characters_in_the_name_of_a_step_are_escaped_in_results_and_in_refusals():
    job = queueops.enqueue("elsewhere", {"password": "correct horse"})
    claim = Puppet().claim_one()
    mark(claim, "start", "\x1b[2J\rlog in: correct horse")
    expire(claim)
    recover()
    for said in (cli("show", job.id).out, cli("requeue", job.id, code=4).err):
        assert r"\x1b[2J\rlog in" in said and not re.search("[\x1b\r]", said)


@pytest.mark.parametrize("name", ["show", "requeue", "complete", "cancel", "run-now"])
def test_a_missing_job_and_a_bad_id_have_their_own_exit_codes(name):
    assert "does not exist" in cli(name, 2**63 - 1, code=3).err
    assert f"not a whole number from 0 to {2**63 - 1}" in cli(name, 2**63, code=2).err


def test_show_says_where_the_log_is_if_there_is_one():
    job = ended("returned")
    assert "--json prints" not in cli("show", job.id).out
    Log.objects.create(job_id=job.id, token=1, text="one\ntwo\n")
    assert "2 lines, which --json prints." in cli("show", job.id).out


def test_requeue_does_what_it_can_and_reports_the_rest():
    dead, done = ended("error"), ended("returned")
    result = cli("requeue", done.id, dead.id, "--actor", "ann", "--note", "mended", "--json", code=4)
    assert result.json["changed"] == [dead.id]
    assert f"Job {done.id} is completed" in result.err
    assert (where(dead), where(done)) == ("ready", "completed")
    assert dead.events.filter(kind="requeued", actor="ann", note="mended").exists()


def test_requeue_of_all_dead_letters_leaves_quarantine_and_other_tasks_alone(database):
    dead, other, quarantined = ended("error"), ended("unknown_task", "gone"), ended("permanent")
    assert cli("requeue", "--dead", "--dry-run", "--json").json == {"matched": [dead.id, other.id]}
    assert "Requeued 1 job." in cli("requeue", "--dead", "--task", "fail").out
    assert [where(job) for job in (dead, other, quarantined)] == ["ready", "dead unknown_task", "quarantined permanent"]


@pytest.mark.parametrize(
    "words", [[], [1, "--dead"], [1, "--task", "a"], [1, 2, "--happened"], [1, "--result", "ch_1"]]
)
def test_an_unclear_requeue_is_refused(words):
    assert cli("requeue", *words, code=2).err


def test_an_open_step_must_be_answered_in_the_command_lines_own_words():
    job, _ = lost_inside_a_step()
    assert "with --happened or --did-not-happen" in cli("requeue", job.id, code=4).err
    assert "--force" in cli("requeue", job.id, "--did-not-happen", code=4).err
    assert where(job) == "quarantined uncertain"
    cli("requeue", job.id, "--did-not-happen", "--force")
    assert where(job) == "ready"
    assert not Step.objects.exists()


def test_advice_names_flags_and_leaves_a_steps_own_name_as_it_is():
    job, _ = lost_inside_a_step("step=1", "force=True")
    said = cli("requeue", job.id, "--happened", code=4).err
    assert "several open steps ('step=1', 'force=True'). Answer each, naming it with --step." in said
    assert "Pass --happened with it." in cli("requeue", job.id, "--result", "1", code=4).err
    assert "requeue it without --happened." in cli("requeue", job.id, "--happened", "--step", "other", code=4).err


def test_every_code_of_a_refusal_has_advice_for_the_command_line():
    assert set(ADVICE) == set(TransitionCode)


def test_a_step_that_happened_keeps_the_result_it_is_given():
    job, _ = lost_inside_a_step()
    cli("requeue", job.id, "--happened", "--result", '"ch_1"')
    assert where(job) == "ready"
    assert cli("show", job.id, "--json").json["steps"][0]["result"] == "ch_1"


def test_a_late_outcome_leads_and_the_opposite_answer_needs_its_own_flag():
    job, claim = lost_inside_a_step()
    mark(claim, "finish", "charge", '{"id":"ch_9","token":"tok_123456"}')
    shown = cli("show", job.id).out
    assert "Step “charge” happened: its worker reported" in shown
    assert "ch_9" in shown and "tok_123456" not in shown
    assert "--despite-report" in cli("requeue", job.id, "--did-not-happen", "--force", code=4).err
    cli("requeue", job.id, "--did-not-happen", "--despite-report")
    assert where(job) == "ready"


def test_completing_a_job_whose_step_did_not_happen_needs_the_flag_too():
    job, claim = lost_inside_a_step()
    mark(claim, "undo", "charge")
    assert "--despite-report" in cli("complete", job.id, code=4).err
    cli("complete", job.id, "--despite-report")
    assert where(job) == "completed"


def test_a_cancel_stands_unless_a_flag_overrides_it():
    assert "cancelled, as was asked earlier" in cli("requeue", cancelled_inside("charge"), "--happened").out
    job = Job(id=cancelled_inside("charge"))
    assert "ana cancelled this job earlier" in cli("show", job.id).out
    cli("requeue", job.id, "--happened", "--despite-cancel")
    assert where(job) == "ready"


def test_correct_changes_an_operators_answer_and_nothing_else():
    job, _ = lost_inside_a_step()
    assert "no step that an operator has said happened" in cli("correct", job.id, "--result", "1", code=4).err
    cli("requeue", job.id, "--happened")
    assert f"queueops correct {job.id}" in cli("show", job.id).out
    assert "is still ready" in cli("correct", job.id, "--result", '"ch_1"').out
    assert Step.objects.get().result_json == '"ch_1"'


def test_complete_cancel_and_run_now_change_the_job():
    quarantined, later = ended("permanent"), queueops.enqueue("echo", run_after=3600)
    cli("complete", quarantined.id, "--result", '{"by": "hand"}')
    assert (where(quarantined), fresh(quarantined).result) == ("completed", {"by": "hand"})
    assert "is now ready" in cli("run-now", later.id).out
    Puppet().claim_one()
    assert "has been asked to stop" in cli("cancel", later.id).out
    assert fresh(later).cancel_requested


def test_pause_holds_a_queue_until_resume_and_warns_of_a_misspelt_name():
    job = queueops.enqueue("echo", queue_name="mail")
    assert cli("pause", "mail", "--reason", "down", "--until", "30m").err == ""
    assert Puppet().claim_ids() == []
    assert "names the queue mial. Did you mean mail?" in cli("pause", "mial").err
    assert cli("resume", "mail", "--json").json["was_paused"] is True
    assert Puppet().claim_ids() == [job.id]
    assert "was not paused" in cli("resume", "mail").out


def test_prune_deletes_old_finished_jobs_only(database, monkeypatch):
    monkeypatch.setattr("queueops.store.upkeep.prune.AT_ONCE", 2)
    old, dead = [ended("returned") for _ in range(3)], ended("error")
    Job.objects.update(changed_at=ago(7200))
    recent = ended("returned")
    assert cli("prune", "--json").json["deleted"] == 0
    assert cli("prune", "--older-than", "1h", "--dry-run", "--json").json == {"matched": len(old), "deleted": 0}
    assert cli("prune", "--older-than", "1h", "--actor", "ann", "--json").json["deleted"] == len(old)
    assert set(Job.objects.all()) == {dead, recent}
    assert Audit.objects.filter(action="prune", actor="ann").exists()


def test_health_exits_with_1_when_a_threshold_is_crossed():
    assert "FAIL  live workers: 0" in cli("health", code=1).out
    ended("error")
    assert cli("health", "--json").json["healthy"] is True
    assert "dead jobs: 1" in cli("health", "--max-dead", 0, code=1).err
    cli("health", "--this-host", code=1)

    Job.objects.filter(id=queueops.enqueue("echo", queue_name="mail").id).update(changed_at=ago(120))
    checks = cli("health", "--max-wait", "1m", "--json", code=1).json["checks"]
    assert [check["name"] for check in checks if not check["ok"]] == ["wait"]
    cli("health", "--max-wait", "1m", "--queues", "default")
    cli("health", "--max-wait", "off")


def test_a_database_without_the_tables_says_to_migrate(tmp_path):
    with connected_to({"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "empty.sqlite3")}):
        assert "run `migrate` first" in cli("status", code=5).err


def test_a_database_of_the_last_release_says_which_migrations_it_lacks(tmp_path):
    with connected_to({"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "old.sqlite3")}):
        call_command("migrate", "queueops", "0001", verbosity=0)
        assert "not applied (0002_event_exception" in cli("show", 1, code=5).err


def test_serve_is_refused_in_a_project_with_its_own_settings():
    assert "use `runserver` and `runworker`" in cli("serve", code=1).err


def test_worker_is_runworker_under_another_name(workers):
    mine, other = queueops.enqueue("echo", queue_name="mine"), queueops.enqueue("echo")
    assert workers.manage("queueops", "worker", "--burst", "--queues", "mine").wait() == 0
    assert (where(mine), where(other)) == ("completed", "ready")
