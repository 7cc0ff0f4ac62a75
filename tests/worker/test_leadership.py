"""One worker of each team does the housekeeping, and another takes over when it cannot."""

from datetime import timedelta

import pytest
from django.utils import timezone

import queueops
from queueops.models import Job, StoredSchedule, Worker
from queueops.store import workers as registrations
from queueops.worker.leadership import Leadership, team_of
from tests.store.puppet import Puppet, ago
from tests.support.jobs import reaches
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until


def leaders():
    registered, now = registrations.registered()
    found = set()
    for worker in registered:
        leadership = Leadership(always_leads=False)
        leadership.update(worker, registered, now)
        if leadership.leads:
            found.add(worker.id)
    return found


def wait_for_beats(worker):
    """Until it has read the registrations again, and has ended the rounds that were under way."""
    for _ in range(4):
        beat = worker.registration().heartbeat_at
        wait_until(lambda beat=beat: worker.registration().heartbeat_at > beat)


@pytest.fixture
def three(db):
    for age, name in enumerate(["newest", "middle", "oldest"]):
        Puppet(name)
        Worker.objects.filter(id=name).update(started_at=ago(age * 60), heartbeat_every=5)


def test_each_team_is_led_by_its_newest_worker(database, three):
    assert leaders() == {"newest"}
    Worker.objects.filter(id="oldest").update(team="other")
    assert leaders() == {"newest", "oldest"}


@pytest.mark.parametrize("trouble", ["late", "expired", "stopping"])
def test_the_next_worker_leads_when_the_newest_cannot(three, trouble):
    values = {"late": {"heartbeat_at": ago(12)}, "expired": {"expires_at": ago(1)}, "stopping": {"stopping": True}}
    Worker.objects.filter(id="newest").update(**values[trouble])
    assert leaders() - {"newest"} == {"middle"}


def test_workers_that_could_not_do_each_others_chores_are_in_different_teams(settings):
    teams = [team_of(Worker()), team_of(Worker(queues=["mail"])), team_of(Worker(declares_digest="other"))]
    for setting in ({"ALERTS": ["json://127.0.0.1"]}, {"KEEP_COMPLETED": 5}):
        settings.QUEUEOPS = setting
        teams.append(team_of(Worker()))
    assert len(set(teams)) == 5
    assert team_of(Worker(queues=["a", "b"], host="x")) == team_of(Worker(queues=["b", "a"], host="y"))


@pytest.mark.slow_on_servers
@pytest.mark.parametrize("how", ["kill", "freeze"])
def test_schedules_and_expiry_go_on_when_the_leader_is_lost(database, workers, how):
    follower = workers.start(HEARTBEAT=0.5)
    follower.registration()
    leader = workers.start(HEARTBEAT=0.5)
    assert wait_until(lambda: leaders() == {leader.registration().id})
    getattr(leader, how)()

    expiring = echo.using(run_after=3600, expires=timezone.now() + timedelta(seconds=0.2)).enqueue()
    queueops.schedule("digest", echo.prepare("tick"), every=3600)
    StoredSchedule.objects.update(next_at=ago(1))
    reaches(expiring, "cancelled")
    wait_until(Job.objects.filter(state="completed", worker=follower.registration().id).exists)


@pytest.mark.slow_on_servers
def test_a_follower_does_no_chore_but_recovers_the_jobs_of_a_dead_neighbour(database, workers):
    follower = workers.start("--queues", "default", HEARTBEAT=0.2)
    team = follower.registration().team
    Puppet("far away", queues=["other"])
    Worker.objects.filter(id="far away").update(team=team, queues=["other"])
    wait_for_beats(follower)
    queueops.schedule("digest", echo.prepare("tick"), every=3600)
    StoredSchedule.objects.update(next_at=ago(1))

    neighbour = Puppet("neighbour", queues=["other"])
    job = echo.using(queue_name="other").enqueue()
    neighbour.claim_one()
    own = follower.registration()
    here = {"host": own.host, "boot_id": own.boot_id, "pid_namespace": own.pid_namespace}
    Worker.objects.filter(id="neighbour").update(**here, pid=own.pid, pid_started="an earlier process")
    wait_until(job.events.filter(kind="recovered").exists)
    wait_for_beats(follower)
    assert StoredSchedule.objects.get().last_at is None

    Worker.objects.filter(id="far away").delete()
    wait_until(lambda: StoredSchedule.objects.get().last_at)


HINDERED = {
    "database error": "ticks.any_due = lambda: db.vendor().fetch('SELECT nothing FROM nowhere')",
    "no time zone": "timing.is_readable = lambda when: False",
    "stuck": "leadership._STUCK_AFTER = 0.5; ticks.any_due = threading.Event().wait",
}
WORKER = """
import django, threading
django.setup()
from django.core.management import call_command
from queueops.rules.schedules import timing
from queueops.store import db
from queueops.store.schedules import ticks
from queueops.worker import leadership
{}
call_command("runworker")
"""


@pytest.mark.parametrize("hindrance", HINDERED)
def test_a_leader_that_cannot_do_a_chore_leaves_it_to_another_worker(workers, hindrance):
    healthy = workers.start(HEARTBEAT=0.2)
    healthy.registration()
    hindered = workers.python("-c", WORKER.format(HINDERED[hindrance]), HEARTBEAT=0.2)
    assert team_of(hindered.registration()) == team_of(healthy.registration())
    wait_for_beats(healthy)

    queueops.schedule("digest", echo.prepare("tick"), every=3600)
    StoredSchedule.objects.update(next_at=ago(1))
    wait_until(lambda: StoredSchedule.objects.get().last_at)
    assert hindered.registration().team != healthy.registration().team
