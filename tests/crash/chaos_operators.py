"""Operators who act on workflows and batches while chaos goes on, and the checks of what came of that."""

import itertools
import random
import re
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from django.db import InterfaceError, OperationalError, connections

import queueops
from queueops.models import Audit, Batch, Event, Job, Step
from queueops.store.operator import many_jobs, one_job
from tests.crash.chaos_orders import EFFECTS, TASK_NAMES, WORKFLOWS, parcel, part, summary, trip
from tests.crash.chaos_tasks import TENANTS, in_line, quick

UNFINISHED = ["scheduled", "ready", "blocked", "suspended", "running"]


def their_jobs():
    return Job.objects.filter(task__in=TASK_NAMES)


def enqueue_orders(chance):
    fragile = [chance.random() < 0.5 for _ in range(5)]
    queueops.enqueue_many(workflow.prepare(fragile.pop()) for workflow in WORKFLOWS)
    return queueops.batch([part.prepare(fragile.pop()), parcel.prepare(fragile.pop())], then=summary.prepare())


@dataclass
class Deed:
    """An action that was answered with success. Its note is its own, and marks all that it has changed."""

    verb: str
    note: str
    began_at: float
    returned_at: float = 0
    job_id: int | None = None
    batch_id: int | None = None


class Operators:
    """Two people who work without a word to each other. Neither ever gives a confirmation."""

    def __init__(self, seed):
        self.deeds = []
        self.refused = Counter()
        self.errors = []
        self.going_home = threading.Event()
        self.threads = [threading.Thread(target=self.work, args=[name, f"{seed} {name}"]) for name in ("ann", "bob")]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self.going_home.set()
        for thread in self.threads:
            thread.join()
        assert self.errors == []

    def work(self, name, seed):
        chance = random.Random(seed)
        actions = [cancel, cancel_and_die, cancel_batch, discard, discard_in_bulk, requeue, requeue, retry_batch]
        chance.shuffle(actions)
        for number, action in enumerate(itertools.cycle(actions)):
            if self.going_home.wait(chance.uniform(0, 0.8)):
                break
            deed = Deed(action.__name__, f"<{name} {number}>", time.time())
            try:
                if chance.random() < 0.2:
                    queueops.pause(task=chance.choice([quick, in_line, part]), actor=name, until=0.3)
                if chance.random() < 0.2:
                    queueops.pause(tenant=chance.choice(TENANTS[1:]), actor=name, until=0.3)
                if action(deed, chance, actor=name, note=deed.note):
                    deed.returned_at = time.time()
                    self.deeds.append(deed)
            except queueops.InvalidTransition:
                self.refused[deed.verb] += 1
            except (OperationalError, InterfaceError):  # A fault has hit it, so it may or may not have happened.
                connections.close_all()
            except Exception as error:
                self.errors.append(error)
                raise
        connections.close_all()


def choose(deed, chance, states):
    newest = their_jobs().filter(state__in=states).order_by("-id").values_list("id", flat=True)[:20]
    deed.job_id = chance.choice(list(newest) or [None])
    return deed.job_id


def choose_batch(deed, chance, states):
    newest = their_jobs().filter(state__in=states).exclude(batch_id=None).order_by("-id")[:20]
    deed.batch_id = chance.choice([job.batch_id for job in newest] or [None])
    return Batch.objects.filter(id=deed.batch_id).first()


def cancel(deed, chance, **signed):
    return choose(deed, chance, UNFINISHED) and queueops.cancel(deed.job_id, **signed)


def cancel_and_die(deed, chance, **signed):
    """Only the first transaction of a cancel, which leaves the children to the workers."""
    return choose(deed, chance, UNFINISHED) and one_job.cancel(deed.job_id, **signed)


def discard(deed, chance, **signed):
    return choose(deed, chance, ["dead"]) and queueops.cancel(deed.job_id, **signed)


def discard_in_bulk(deed, chance, **signed):
    return choose(deed, chance, ["dead"]) and many_jobs.bulk("cancel", [deed.job_id], **signed).changed


def requeue(deed, chance, **signed):
    return choose(deed, chance, ["dead"]) and queueops.requeue(deed.job_id, **signed)


def cancel_batch(deed, chance, **signed):
    batch = choose_batch(deed, chance, UNFINISHED)
    if batch:
        batch.cancel(**signed)
    return batch


def retry_batch(deed, chance, **signed):
    batch = choose_batch(deed, chance, ["dead"])
    if batch:
        batch.retry(**signed)
    return batch


def tidy_up(board):
    """Answer each open step from the ledger, and requeue each dead letter that needs no confirmation."""
    happened = {(entry["job"], entry["step"]) for entry in board.notes("effects")}
    for job in their_jobs().filter(state__in=["quarantined", "dead"]).order_by("-id"):
        # A dead workflow may be running again by now, since its child has been requeued.
        step = job.state == "quarantined" and Step.objects.filter(job=job, kind=None, finished_at=None).first()
        answer = {"happened": (job.id, step.name) in happened, "force": True} if step else {}
        try:
            queueops.requeue(job.id, actor="test", **answer)
        except queueops.InvalidTransition:
            assert not step


class Families:
    """Which job is below which, read once the chaos is over."""

    def __init__(self):
        self.jobs = {job.id: job for job in their_jobs()}
        self.members = defaultdict(list)
        for job in self.jobs.values():
            self.members[job.batch_id].append(job.id)
        self.waiter_of = dict(Batch.objects.values_list("id", "waiter_id"))
        self.made_by = defaultdict(list)
        for batch_id, waiter_id in Batch.objects.exclude(step="").values_list("id", "waiter_id"):
            self.made_by[waiter_id].append(batch_id)

    def with_those_below(self, job_ids):
        found = set(job_ids)
        for job_id in job_ids:
            for batch_id in self.made_by[job_id]:
                found |= self.with_those_below(self.members[batch_id])
        return found

    def reached_by(self, deed):
        return self.with_those_below(self.members[deed.batch_id] if deed.batch_id else [deed.job_id])

    def whole(self, job_id):
        while batch_id := self.jobs[job_id].batch_id:
            job_id = self.waiter_of[batch_id]
        batches = [batch_id for batch_id, waiter_id in self.waiter_of.items() if waiter_id == job_id]
        return self.with_those_below([job_id, *(member for batch_id in batches for member in self.members[batch_id])])


def check_effects(board, families):
    done = defaultdict(list)
    for entry in board.notes("effects"):
        done[entry["job"]].append(entry["what"])

    for job in families.jobs.values():
        assert len(done[job.id]) == len(set(done[job.id])), f"job {job.id} repeated an effect: {done[job.id]}"
        if job.state == "completed":
            assert set(done[job.id]) - {"refund"} == set(EFFECTS[job.task]), f"job {job.id} left an effect out"
        if job.task == trip.name and "refund" in done[job.id]:
            [insurance] = families.with_those_below([job.id]) - {job.id}
            assert families.jobs[insurance].state != "completed", f"trip {job.id} was refunded, and insured too"


def check_nothing_started_after_its_cancel(board, families, deeds):
    asked = defaultdict(list)
    for entry in board.notes("effects"):
        asked[entry["job"]].append(entry["asked at"])
    for job_id, at in Event.objects.filter(job__in=their_jobs(), kind="claimed").values_list("job", "at"):
        asked[job_id].append(at.timestamp())

    for deed in deeds:
        if deed.verb not in ("requeue", "retry_batch"):
            late = [job_id for job_id in families.reached_by(deed) if max(asked[job_id], default=0) > deed.returned_at]
            assert late == [], f"jobs went on after {deed}"


def check_what_each_action_said(families, deeds):
    """Returns how many said exactly what they changed. Only a relative that moved meanwhile can excuse the others."""
    events = defaultdict(list)
    for event in Event.objects.filter(job__in=their_jobs()).defer("detail"):
        events[event.job_id].append(event)

    exact = 0
    for deed in deeds:
        record = Audit.objects.filter(note__contains=deed.note).first()
        if record is None:
            assert deed.verb in ("cancel", "cancel_and_die", "discard"), f"{deed} is not in the audit"
            continue  # Someone had asked that job to stop already.
        others = re.search(r"(?:with|:) (\d+) (?:child )?job", record.target)
        said = (int(others[1]) if others else 0) + (deed.job_id is not None)

        family = families.whole(deed.job_id or families.members[deed.batch_id][0])
        marked = [event for job_id in events for event in events[job_id] if deed.note in event.note]
        changed = {event.job_id for event in marked if not only_warns_a_quarantined_job(event, events)}
        assert changed <= family, f"{deed} changed a job of another workflow"

        # Workers carry the action on, however late. A relative that moves first, or meanwhile, can make it miss.
        until = max([deed.returned_at, *(event.at.timestamp() for event in marked)]) + 1
        moved = set()
        for job_id in family:
            since = [event for event in events[job_id] if event.at.timestamp() >= deed.began_at and is_a_move(event)]
            meanwhile = since[:1] + [event for event in since if event.at.timestamp() <= until]
            # An event bears a time from before its commit, so the action may not have seen one from just before.
            meanwhile += [e for e in events[job_id] if 0 < deed.began_at - e.at.timestamp() < 0.5 and is_a_move(e)]
            if any(deed.note not in event.note for event in meanwhile):
                moved.add(job_id)
        story = "".join(f"\n  {e.job_id} {e.at} {e.kind} {e.note[:80]}" for job_id in family for e in events[job_id])
        assert abs(said - len(changed)) <= len(moved), f"{deed} said '{record.target}', and changed {changed}{story}"
        exact += said == len(changed)
    return exact


def is_a_move(event):
    return bool(event.state) or event.kind == "cancel_requested"


def only_warns_a_quarantined_job(event, events):
    states_before = [earlier.state for earlier in events[event.job_id] if earlier.id < event.id and earlier.state]
    return event.kind == "cancel_requested" and states_before[-1] == "quarantined"


def check_all_that_was_left_alone_is_completed(families):
    for job in families.jobs.values():
        if job.state in ("completed", "cancelled"):
            continue
        relatives = [families.jobs[job_id] for job_id in families.whole(job.id)]
        amended = any(relative.task == trip.name and relative.state == "completed" for relative in relatives)
        cancelled = any(relative.state == "cancelled" for relative in relatives)
        cancelled |= Batch.objects.filter(waiter_id=job.id, action="cancel").exists()
        assert job.state == "dead" and (amended or cancelled), f"job {job.id} is stuck: {job.state}, {job.error}"


def check_operators(board, operators):
    """Returns a line for the report."""
    families = Families()
    check_effects(board, families)
    check_nothing_started_after_its_cancel(board, families, operators.deeds)
    exact = check_what_each_action_said(families, operators.deeds)
    check_all_that_was_left_alone_is_completed(families)
    assert operators.deeds, "the operators did nothing"
    misfits = Event.objects.filter(job__in=their_jobs(), kind="dead", exception__endswith="StepError").count()
    return (
        f"{len(families.jobs)} jobs of operators, {len(board.notes('effects'))} effects, {misfits} replays refused; "
        f"actions: {dict(Counter(deed.verb for deed in operators.deeds))}, of which {exact} changed exactly the "
        f"number of jobs that they said; refused: {dict(operators.refused)}"
    )
