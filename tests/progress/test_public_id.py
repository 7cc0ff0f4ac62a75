"""`job.public_id` and `queueops.get_job`."""

import itertools
import re
import uuid
from datetime import UTC, datetime

import pytest
from asgiref.sync import async_to_sync

import queueops
from queueops.fields import to_micros
from queueops.models import Event, Job
from queueops.rules import public_ids
from queueops.store.upkeep import prune
from queueops.testing import run_jobs
from tests.failing import library
from tests.store.costs import statements_of
from tests.store.puppet import Puppet
from tests.support.jobs import fresh
from tests.support.shop.tasks import echo, fail


def assert_finds_nothing(public_id):
    with pytest.raises(Job.DoesNotExist, match="No job has this public id"):
        queueops.get_job(public_id)


@pytest.mark.parametrize("key", [None, "once"])
def test_the_id_that_an_enqueue_gives_finds_the_job_for_all_its_life(database, settings, key):
    job = fail.using(key=key, max_attempts=2).enqueue()
    assert statements_of(lambda: job.public_id) == 0
    run_jobs(scheduled=True)
    queueops.requeue(job.id)
    settings.SECRET_KEY = "rotated"
    assert queueops.get_job(job.public_id) == async_to_sync(queueops.aget_job)(job.public_id) == job


def test_the_recipe_never_changes():
    assert public_ids.of_job(7, 42, 1_700_000_000_000_000) == "7-b5d469eab56ffa11ad947912fb8c6531"


def test_the_id_is_the_same_in_any_time_zone_even_in_the_hour_that_repeats(db, settings):
    job = echo.enqueue()
    Job.objects.update(enqueued_at=datetime(2025, 10, 26, 1, 30, tzinfo=UTC))
    public_id = fresh(job).public_id
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/Berlin"
    assert queueops.get_job(public_id) == job


def test_a_jobs_id_does_not_open_a_sibling_of_its_bulk_insert(database):
    mine, theirs = Job.objects.filter(id__in=queueops.enqueue_many([echo.prepare()] * 2))
    assert mine.nonce == theirs.nonce
    signature = mine.public_id.partition("-")[2]
    assert f"{abs(mine.nonce):x}" not in signature
    assert_finds_nothing(f"{theirs.id}-{signature}")


def test_a_context_key_does_not_give_away_a_public_id_even_with_the_time_of_the_enqueue(database):
    jobs = [echo.enqueue(), *Job.objects.filter(id__in=queueops.enqueue_many([echo.prepare()] * 2))]
    keys = [claim.key for claim in Puppet().claim()]
    assert len(set(keys)) == 3
    for key, job in itertools.product(keys, jobs):
        number = int(re.fullmatch(r"([0-9a-f]{16})-[0-9]+", key)[1], 16)
        for nonce in (number, -number, ~number, number - 2**64):
            assert_finds_nothing(public_ids.of_job(job.id, nonce, to_micros(job.enqueued_at)))


@pytest.mark.parametrize(("nonce", "wanted"), [(0, "0" * 16), (42, "000000000000002a"), (-42, "a2004930a7180d1c")])
def test_the_context_key_of_a_stored_job_never_changes(database, nonce, wanted):
    echo.enqueue()
    Event.objects.all().delete()
    Job.objects.update(id=7, nonce=nonce, enqueued_at=datetime(2025, 1, 1, tzinfo=UTC))
    assert Puppet().claim_one().key == f"{wanted}-7"


def test_a_wrong_id_of_any_type_or_shape_finds_nothing(database):
    job = echo.enqueue()
    right = job.public_id
    other_digit = "1" if right.endswith("0") else "0"
    near = [right[:-1], right[:-1] + other_digit, f"{right}\n", f"0{right}", f" {right}", right.upper(), right.encode()]
    huge = [f"{'9' * digits}-{'a' * 32}" for digits in (18, 19, 5000)]
    odd = [None, "", job.id, str(job.id), job, [right], uuid.uuid4(), "\0", "\ud800", f"{job.id}-{'é' * 32}"]
    for wrong in [*near, *huge, *odd, public_ids.of_pruned_job(job.id)]:
        assert_finds_nothing(wrong)


def test_a_pruned_job_that_is_found_by_its_key_has_an_id_that_finds_nothing(database):
    first = echo.using(key="once").enqueue()
    run_jobs()
    list(prune.prune(0))
    again = echo.using(key="once").enqueue()
    assert again.pruned
    assert_finds_nothing(first.public_id)
    assert_finds_nothing(again.public_id)


def test_the_id_of_a_result_of_django_tasks_is_no_public_id_but_its_job_has_one(db, settings):
    settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend"}}
    result = library.divide.enqueue(2)
    assert_finds_nothing(result.id)
    assert queueops.get_job(Job.objects.get(id=result.id).public_id).args == [2]
