"""An independent reading of the event log: does each job's history add up to its state?"""

from collections import defaultdict

from queueops.models import Batch, Event, Job, Member, Step
from queueops.rules.workflows import standing_of

GIVES_IT_BACK = {"snoozed", "given_back"}
ENDS_AN_ATTEMPT = {"completed", "failed", "dead", "quarantined", "cancelled", "recovered", "suspended", *GIVES_IT_BACK}
BY_THE_OWNER = {"step_started", "step_checked", "checkpoint", "batch_stored"}


def coarse(state):
    """Falling due and unblocking write no event, so the waiting states count as one."""
    return "waiting" if state in ("scheduled", "suspended", "ready", "blocked") else state


def replay(events):
    """The state and attempt count that these events lead to. Fails on any that should have been refused."""
    state, token, owner, attempts, tokens = None, None, None, 0, set()
    for event in events:
        if event.kind == "enqueued":
            assert state is None, "enqueued twice"
        elif event.kind == "claimed":
            assert state == "waiting", f"claimed while {state}"
            assert event.token not in tokens, "a token was used again"
            token, owner, attempts = event.token, event.actor, attempts + 1
            tokens.add(token)
        elif event.kind == "requeued":
            assert state in ("dead", "quarantined"), f"requeued while {state}"
            attempts = 0
        elif event.kind in BY_THE_OWNER or (event.kind in ENDS_AN_ATTEMPT and event.token is not None):
            assert (state, event.token) == ("running", token), f"a stale '{event.kind}' was accepted"
            assert event.actor == owner or event.actor.startswith("recovery"), f"'{event.kind}' by a former owner"
            attempts -= event.kind in GIVES_IT_BACK
            if event.kind == "suspended":
                attempts = 0
            elif "attempts count afresh" in event.note:
                attempts = 1
        elif event.state:
            assert state not in ("running", "completed", "cancelled"), f"{event.kind} without a token while {state}"
        state = coarse(event.state) or state
    return state, attempts


def check_every_history():
    histories = defaultdict(list)
    for event in Event.objects.defer("detail"):
        histories[event.job_id].append(event)
    for job in Job.objects.only("state", "attempts", "task"):
        try:
            assert replay(histories[job.id]) == (coarse(job.state), job.attempts), "its events lead elsewhere"
        except AssertionError as error:
            story = "".join(f"\n  {e.at} {e.kind} {e.state} {e.token} {e.actor} {e.note}" for e in histories[job.id])
            raise AssertionError(f"{job} is {job.state} after {job.attempts} attempts: {error}{story}") from None


def check_every_wait():
    """At rest: each member counts as its job stands, and each suspended job has something left to wait for."""
    members = Job.objects.exclude(batch_id=None).values_list("id", "batch_id", "state")
    expected = {(job_id, batch_id, standing_of(state)) for job_id, batch_id, state in members}
    assert set(Member.objects.values_list("id", "batch_id", "standing")) == expected
    for batch in Batch.objects.all():
        assert batch.jobs.count() == batch.total
        assert Step.objects.get(job=batch.waiter_id, name=batch.step).batch_id == batch.id, "a step made two batches"
    for job in Job.objects.filter(state="suspended"):
        step = job.steps.get(name=job.awaits)
        assert not step.finished_at and (not step.batch_id or Batch.objects.get(id=step.batch_id).pending), job
