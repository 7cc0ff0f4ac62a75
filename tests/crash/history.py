"""An independent reading of the event log: does each job's history add up to its state?"""

from collections import defaultdict

from queueops.models import Event, Job

ENDS_AN_ATTEMPT = {"completed", "failed", "snoozed", "given_back", "dead", "quarantined", "cancelled", "recovered"}


def coarse(state):
    """Falling due and unblocking write no event, so the three waiting states count as one."""
    return "waiting" if state in ("scheduled", "ready", "blocked") else state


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
        elif event.kind == "step_started" or (event.kind in ENDS_AN_ATTEMPT and event.token is not None):
            assert (state, event.token) == ("running", token), f"a stale '{event.kind}' was accepted"
            assert event.actor == owner or event.actor.startswith("recovery"), f"'{event.kind}' by a former owner"
            attempts -= event.kind in ("snoozed", "given_back")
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
