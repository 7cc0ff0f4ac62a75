"""Which items `context.iterate` gives its function, when every chunk is the last of its attempt."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest
from django.db.models import Count, Window
from django.db.models.functions import RowNumber
from hypothesis import given
from hypothesis import strategies as st

import queueops
from queueops.context.sources import Items, Unfit
from queueops.rules.cursors import Cursor
from queueops.testing import run_jobs
from tests.iterating.tasks import add_accounts
from tests.support.jobs import fresh, where
from tests.support.shop.models import Account, Entry, Reading, Ticket
from tests.workflows.scripts import outcome_of, scripted


def one_chunk_an_attempt(source, fn, chunk=3, **options):
    """A handler that has to find its place again before each chunk. `source` makes the source afresh."""

    def handler(context):
        calls = []

        def once_only(items):
            if calls:
                raise queueops.Snooze(0)
            calls.append(fn(items))

        return context.iterate("items", source(), once_only, chunk, **options)

    return handler


def seen_of(deploy, source, **options):
    seen = []
    deploy(one_chunk_an_attempt(source, seen.extend, **options))
    job = outcome_of(scheduled=True, raise_errors=True)
    assert job.result == len(seen)
    return seen


def test_rows_come_by_primary_key_whatever_the_ordering(database, deploy):
    add_accounts(8)
    in_order = list(Account.objects.order_by("pk"))
    assert seen_of(deploy, lambda: Account.objects.order_by("-pk")) == in_order
    assert seen_of(deploy, lambda: Account.objects.order_by("changes").reverse()) == in_order
    assert seen_of(deploy, lambda: Account.objects) == in_order
    assert seen_of(deploy, Account.objects.select_for_update, atomic=True) == in_order
    assert seen_of(deploy, Account.objects.none) == []


def test_values_need_not_hold_the_key(database, deploy):
    Entry.objects.bulk_create(Entry(text=letter) for letter in "gfedcba")
    assert seen_of(deploy, lambda: Entry.objects.values_list("text", flat=True)) == list("gfedcba")
    assert seen_of(deploy, lambda: Entry.objects.filter(text="c").values("text")) == [{"text": "c"}]


def test_a_uuid_key_gives_each_row_once(database, deploy):
    keys = [uuid.uuid5(uuid.NAMESPACE_OID, str(n)) for n in range(10)]
    keys += [uuid.UUID(int=n << 96 | (9 - n) << 64, version=1) for n in range(9)]  # MariaDB orders these its own way.
    Ticket.objects.bulk_create(Ticket(id=key) for key in keys)
    assert sorted(ticket.pk for ticket in seen_of(deploy, Ticket.objects.all)) == sorted(keys)


def test_a_composite_key_gives_each_row_once(database, deploy):
    start = datetime(2030, 1, 1, tzinfo=UTC)
    keys = [(meter, start + timedelta(microseconds=n)) for meter in ("a", "B", "é'") for n in range(4)]
    Reading.objects.bulk_create(Reading(pk=key) for key in keys)
    assert sorted(reading.pk for reading in seen_of(deploy, Reading.objects.all)) == sorted(keys)
    assert sorted(seen_of(deploy, lambda: Reading.objects.values_list("meter", "at"))) == sorted(keys)


def test_a_row_that_a_join_repeats_comes_once(database, deploy):
    entries = [Entry.objects.create(text=text) for text in "aab"]
    Account.objects.bulk_create(Account(entry=entry) for entry in entries for _ in range(2))
    joined = Entry.objects.filter(account__changes=0)
    assert seen_of(deploy, lambda: joined.all()) == entries
    assert seen_of(deploy, lambda: joined.values_list("text", flat=True)) == list("aab")
    ids = [entry.pk for entry in entries]
    assert seen_of(deploy, lambda: joined.values_list("pk", flat=True).distinct()) == ids
    counted = Entry.objects.annotate(accounts=Count("account")).values_list("id", "accounts")
    assert seen_of(deploy, counted.all) == [(each, 2) for each in ids]


def test_rows_that_are_added_deleted_or_stop_matching_move_no_other(database, deploy):
    add_accounts(12)
    ids = list(Account.objects.order_by("pk").values_list("pk", flat=True))
    seen = []

    def stir(accounts):
        seen.extend(account.pk for account in accounts)
        accounts[0].delete()  # which also takes the key from the instance
        Account.objects.filter(pk__in=[*seen, ids[7]]).update(changes=1)
        Account.objects.filter(pk=ids[5]).delete()
        Account.objects.create()
        accounts.clear()

    deploy(one_chunk_an_attempt(lambda: Account.objects.filter(changes=0), stir))
    job = outcome_of(scheduled=True, raise_errors=True)
    assert seen == [each for each in ids if each not in (ids[5], ids[7])]
    assert (job.result, job.progress) == (10, {"done": 10, "total": 10, "note": ""})


def test_a_sequence_may_grow_at_its_end(sqlite, deploy):
    numbers = list(range(5))
    seen = []

    def add_one(chunk):
        seen.extend(chunk)
        numbers[5:] = [5]

    deploy(one_chunk_an_attempt(lambda: numbers, add_one))
    assert outcome_of(scheduled=True).result == 6
    assert seen == numbers


def test_a_sequence_that_has_lost_its_done_items_is_refused_and_nothing_is_skipped(sqlite, deploy):
    add_accounts(9)

    def mark(accounts):
        Account.objects.filter(pk__in=[each.pk for each in accounts]).update(changes=1)

    deploy(one_chunk_an_attempt(lambda: list(Account.objects.filter(changes=0)), mark))
    job = outcome_of(scheduled=True)
    assert where(job) == "dead error" and "does not begin with the 3 items that are done" in job.error

    deploy(lambda context: context.iterate("rows", Account.objects.filter(changes=0), mark, replaces=()))
    queueops.requeue(job.id)
    run_jobs(raise_errors=True)
    assert fresh(job).result == 6


def test_a_cursor_is_never_used_for_another_model(sqlite, deploy):
    add_accounts(5)
    deploy(one_chunk_an_attempt(Account.objects.all, list))
    job = scripted.enqueue()
    run_jobs(limit=1)
    deploy(one_chunk_an_attempt(Entry.objects.all, list))
    run_jobs(scheduled=True)
    assert "gone through rows of shop.Account so far, and is now given rows of shop.Entry" in fresh(job).error


def test_a_job_that_has_done_nothing_starts_afresh_with_its_mended_source(sqlite, deploy):
    add_accounts(2)
    deploy(lambda context: context.iterate("rows", Account.objects.all(), lambda rows: 1 / 0))
    job = outcome_of()
    Account.objects.create(changes=5)
    deploy(lambda context: context.iterate("rows", Account.objects.filter(changes=5), list))
    run_jobs(scheduled=True)
    assert fresh(job).result == 1


ITEMS = st.recursive(
    st.none() | st.integers() | st.text() | st.floats(allow_nan=False) | st.uuids(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@given(st.lists(ITEMS, min_size=1), st.integers(1, 5), st.integers(1, 5))
def test_a_sequence_goes_on_with_any_chunk_size_but_not_after_a_change(items, size, next_size):
    first = Items(items)
    cursor = first.start()
    chunk = first.read(cursor, size)
    stored = Cursor.decoded(cursor.advanced(chunk.size, chunk.end, 0).encoded())

    second = Items(items)
    rest = second.read(second.resume(stored), next_size)
    assert chunk.items + (rest.items if rest else []) == items[: size + next_size]
    with pytest.raises(Unfit):
        Items([b"new", *items]).resume(stored)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (lambda: iter([1]), "takes a queryset or a sequence, not a list_iterator"),
        (lambda: {1, 2}, "not a set"),
        (lambda: "text", "not a str"),
        (lambda: Entry.objects.all()[:5], "cannot take a slice"),
        (lambda: Entry.objects.union(Entry.objects.all()), "a union"),
        (lambda: Entry.objects.values("text").distinct(), "only if they include the primary key"),
        (lambda: Entry.objects.values("text").annotate(Count("id")), "only if they include the primary key"),
        (lambda: Entry.objects.annotate(place=Window(RowNumber())), "cannot take a Window"),
        (lambda: [object()], "cannot tell items of the type object apart"),
        (lambda: Entry.objects.select_for_update(skip_locked=True), "would never come back"),
    ],
)
def test_a_source_without_a_stable_order_is_refused_at_once(sqlite, deploy, source, said):
    deploy(lambda context: context.iterate("items", source(), list, atomic=True))
    job = outcome_of()
    assert (where(job), job.attempts) == ("dead error", 1)
    assert said in job.error
