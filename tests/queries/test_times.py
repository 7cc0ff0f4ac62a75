"""Our times are stored as numbers. Through the ORM they must answer as any DateTimeField does."""

import pickle
from datetime import UTC, date, datetime, time, timedelta, timezone

import pytest
from django.core.exceptions import FieldError
from django.db import NotSupportedError, connection, models
from django.db.models import Avg, Case, Count, Exists, F, Max, Min, OuterRef, Subquery, Value, When, Window
from django.db.models.functions import Cast, Coalesce, Extract, ExtractHour, Greatest, Lag, Now, TruncDate, TruncDay
from django.db.models.lookups import LessThan
from django.test.utils import isolate_apps
from django.utils.timezone import override

from queueops.fields import SECOND, AsDateTime
from queueops.models import Event, Job
from queueops.store import db
from tests.store.costs import work_done_by
from tests.support.shop.tasks import echo

HOUR = timedelta(hours=1)
EVE = datetime(2023, 12, 31, 23, 30, 15, 123456, tzinfo=UTC)
SPRING = datetime(2024, 3, 10, 8, tzinfo=UTC)
MIDNIGHTS = [datetime(2023, 12, 31, tzinfo=UTC), datetime(2024, 3, 10, tzinfo=UTC)]
EAST = timezone(2 * HOUR)


@pytest.fixture
def jobs(db):
    """The first was due an hour ago and has started. The second is due in an hour."""
    first, second = echo.enqueue(), echo.enqueue()
    now = datetime.now(UTC)
    Job.objects.filter(id=first.id).update(enqueued_at=EVE, started_at=EVE + HOUR, run_after=now - HOUR)
    Job.objects.filter(id=second.id).update(enqueued_at=SPRING, run_after=now + HOUR)
    Event.objects.filter(job=first.id).update(at=EVE)
    Event.objects.filter(job=second.id).update(at=SPRING + HOUR)
    return [first.id], [second.id]


def ids(*conditions, **lookups):
    return list(Job.objects.filter(*conditions, **lookups).order_by("id").values_list("id", flat=True))


def values(expression):
    return list(Job.objects.annotate(value=expression).order_by("id").values_list("value", flat=True))


def times_of_events():
    return Event.objects.filter(job=OuterRef("id")).order_by("-at").values("at")


def test_lookups_on_the_parts_of_a_time_find_the_right_rows(database, jobs):
    first, second = jobs
    for lookup, value in {
        "date": date(2023, 12, 31),
        "date__lt": date(2024, 1, 1),
        "year": 2023,
        "year__lte": 2023,
        "iso_year": 2023,
        "quarter": 4,
        "month": 12,
        "day__in": [31],
        "hour": 23,
        "second": 15,
        "time": time(23, 30, 15, 123456),
        "startswith": "2023-12",
    }.items():
        assert ids(**{f"enqueued_at__{lookup}": value}) == first, lookup
    assert ids(events__at__hour=9) == second
    assert list(Job.objects.order_by("enqueued_at__month").values_list("enqueued_at__year")) == [(2024,), (2023,)]
    if connection.vendor != "mysql":  # Our servers have no time zone tables, which Django needs for this.
        with override(EAST):
            assert ids(enqueued_at__date=date(2024, 1, 1)) == first


def test_a_time_compares_with_the_databases_clock_and_with_other_expressions(database, jobs):
    first, second = jobs
    assert ids(run_after__lte=Now()) == first
    assert ids(run_after__gt=Now() + HOUR / 2) == second
    assert ids(run_after__range=(Now() - 2 * HOUR, Now())) == ids(run_after__range=(EVE, Now())) == first
    assert ids(run_after__lte=db.Clock()) == first
    assert ids(enqueued_at=Value(EVE)) == ids(enqueued_at__in=[Value(EVE), SPRING + HOUR]) == first
    assert ids(started_at=F("enqueued_at") + HOUR) == ids(started_at=F("enqueued_at") + 3600 * SECOND) == first
    assert ids(enqueued_at__lt=Coalesce("started_at", Value(EVE))) == first
    assert ids(enqueued_at__date__lt=F("started_at__date")) == first
    assert ids(enqueued_at__lt=TruncDay("started_at")) == first
    assert ids(LessThan(F("enqueued_at"), SPRING)) == first
    assert list(Job.objects.exclude(events__at__gt=F("enqueued_at")).values_list("id", flat=True)) == first


def test_functions_and_arithmetic_give_datetimes_and_durations(database, jobs):
    assert values(F("enqueued_at")) == [EVE, SPRING]
    assert values(TruncDay("enqueued_at")) == list(Job.objects.datetimes("enqueued_at", "day")) == MIDNIGHTS
    days = [EVE.date(), SPRING.date()]
    assert values(TruncDate("enqueued_at")) == values(Cast("enqueued_at", models.DateField())) == days
    assert list(Job.objects.dates("enqueued_at", "day")) == days
    assert values(ExtractHour("enqueued_at")) == values(Extract("enqueued_at", "hour")) == [23, 8]
    assert values(F("enqueued_at") + HOUR) == [EVE + HOUR, SPRING + HOUR]
    assert values(F("started_at") - F("enqueued_at")) == [HOUR, None]
    assert values(Coalesce("started_at", Value(SPRING))) == [EVE + HOUR, SPRING]
    assert values(Case(When(started_at=None, then="enqueued_at"), default="started_at")) == [EVE + HOUR, SPRING]
    assert values(Window(Lag("enqueued_at"), order_by="enqueued_at")) == [None, EVE]


def test_times_can_be_aggregated_and_grouped(database, jobs):
    first, _ = jobs
    assert Job.objects.aggregate(
        Min("enqueued_at"),
        Count("started_at"),
        none=Max("lease_expires_at", default=EVE),
        span=Max("enqueued_at") - Min("enqueued_at"),
        wait=Avg(F("started_at") - F("enqueued_at")),
    ) == {
        "enqueued_at__min": EVE,
        "started_at__count": 1,
        "none": EVE,
        "span": SPRING - EVE,
        "wait": HOUR,
    }
    by_day = Job.objects.values(day=TruncDay("enqueued_at")).annotate(count=Count("id")).order_by("day")
    assert list(by_day.values_list("day", "count")) == [(day, 1) for day in MIDNIGHTS]
    assert by_day.filter(day=MIDNIGHTS[0]).count() == 1
    latest = Job.objects.annotate(last=Max("events__at"))
    assert [job.id for job in latest.filter(last__year=2023, last__lt=Now())] == first
    assert latest.aggregate(day=Max(TruncDate("last")), at=Min("last")) == {"day": SPRING.date(), "at": EVE}
    assert Job.objects.order_by(F("enqueued_at").desc())[:1].aggregate(at=Min("enqueued_at")) == {"at": SPRING}


def test_times_pass_into_and_out_of_subqueries(database, jobs):
    first, second = jobs
    last = times_of_events()[:1]
    assert values(Subquery(last)) == values(Subquery(last, models.DateTimeField())) == [EVE, SPRING + HOUR]
    assert values(TruncDay(Subquery(last))) == MIDNIGHTS
    with_last = Job.objects.annotate(last=Subquery(last)).order_by("-last")
    assert [job.id for job in with_last.filter(last__lt=SPRING, last__year=2023)] == first
    assert ids(id__in=with_last.filter(last=F("enqueued_at")).values("id")) == first
    assert ids(enqueued_at__in=with_last.values("last")) == first
    assert ids(enqueued_at=last) == ids(enqueued_at=Subquery(last)) == first
    assert ids(enqueued_at__in=Event.objects.values("at")) == first
    assert ids(enqueued_at__in=Event.objects.order_by().values("at").union(Job.objects.values("run_after"))) == first
    assert ids(enqueued_at=Event.objects.values("kind").annotate(first=Min("at")).values("first")[:1]) == first
    assert ids(Exists(times_of_events().filter(at=OuterRef("enqueued_at") + HOUR))) == second
    both = Job.objects.values_list("enqueued_at").union(Job.objects.values_list("enqueued_at"))
    assert list(both.order_by("-enqueued_at")) == list(both.order_by(F("enqueued_at").desc())) == [(SPRING,), (EVE,)]


def test_an_expression_is_written_as_the_time_that_it_means(database, jobs):
    for expression, expected in [
        (F("enqueued_at") + HOUR, [EVE + HOUR, SPRING + HOUR]),
        (F("enqueued_at") - 3600 * SECOND, [EVE - HOUR, SPRING - HOUR]),
        (Greatest("enqueued_at", Value(EVE + HOUR)), [EVE + HOUR, SPRING]),
        (Case(When(started_at=None, then=Value(EVE)), default="started_at"), [EVE + HOUR, EVE]),
        (Subquery(times_of_events()[:1]), [EVE, SPRING + HOUR]),
        (TruncDay(AsDateTime("enqueued_at")), MIDNIGHTS),
    ]:
        Job.objects.update(run_after=expression)
        assert values(F("run_after")) == expected
    Job.objects.bulk_update([Job(id=job_id, run_after=EVE) for job_id in ids()], ["run_after"])
    assert values(F("run_after")) == [EVE, EVE]
    before = db.now()
    Job.objects.update(run_after=Now())
    assert all(before <= moment <= db.now() for moment in values(F("run_after")))
    with pytest.raises(FieldError, match="AsDateTime"):
        Job.objects.update(run_after=TruncDay("enqueued_at"))


@isolate_apps("tests.support.shop")
def test_another_models_query_gets_the_right_rows_or_is_told_what_to_write(database, jobs):
    class Order(models.Model):  # noqa: DJ008
        job = models.ForeignKey(Job, models.DO_NOTHING, related_name="+")

        class Meta:
            app_label, db_table, managed = "shop", Event._meta.db_table, False

    orders = Order.objects.order_by("id").alias(placed=Value(EVE))
    assert orders.filter(job__enqueued_at__year=2023, job__run_after__lt=Now()).count() == 1
    assert orders.filter(job__enqueued_at=F("placed")).count() == 1
    assert orders.filter(placed__in=Job.objects.values("enqueued_at")).count() == 2
    assert orders.aggregate(last=Max("job__enqueued_at")) == {"last": SPRING}
    assert [order.job.enqueued_at for order in orders.select_related("job")] == [EVE, SPRING]
    assert [order.day for order in orders.annotate(day=TruncDay(AsDateTime("job__enqueued_at")))] == MIDNIGHTS
    for wrong in (
        orders.annotate(day=TruncDay("job__enqueued_at")),
        orders.annotate(later=F("job__enqueued_at") + HOUR),
        orders.filter(placed__lt=F("job__enqueued_at")),
    ):
        with pytest.raises(FieldError, match=r"'enqueued_at'.*AsDateTime\("):
            list(wrong)


def test_without_use_tz_times_are_local_or_the_missing_zone_tables_are_named(database, jobs, settings):
    first, _ = jobs
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    local = datetime(2024, 1, 1, 8, 30, 15, 123456)
    assert ids(run_after__lte=Now()) == ids(started_at=F("enqueued_at") + HOUR) == first
    assert Job.objects.aggregate(at=Min("enqueued_at"))["at"] == values(Subquery(times_of_events()[:1]))[0] == local
    if connection.vendor == "mysql":
        with pytest.raises(NotSupportedError, match="mysql_tzinfo_to_sql"):
            ids(enqueued_at__date=local.date())
    else:
        assert ids(enqueued_at__date=local.date()) == ids(enqueued_at=Value(local)) == first
        assert values(TruncDay("enqueued_at"))[0] == datetime(2024, 1, 1)


def test_comparing_sorting_and_the_latest_time_still_use_the_index(sqlite):
    def read():
        ready = Job.objects.filter(state="ready")
        ready.filter(changed_at__gt=Now() + HOUR).exists()
        ready.order_by(F("changed_at").desc()).first()
        ready.aggregate(Max("changed_at"))

    for _ in range(300):
        echo.enqueue()
    assert work_done_by(read) < 50


def test_a_query_on_times_can_be_pickled(sqlite, jobs):
    copy = Job.objects.all()
    copy.query = pickle.loads(pickle.dumps(Job.objects.filter(enqueued_at__year=2023, run_after__lt=Now()).query))
    assert [job.id for job in copy] == jobs[0]
