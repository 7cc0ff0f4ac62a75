from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from queueops.exceptions import InvalidJob
from queueops.rules.schedules.cron import Cron

SPRING, AUTUMN = datetime(2030, 3, 31, tzinfo=UTC), datetime(2030, 10, 27, tzinfo=UTC)  # Paris changes its clocks.


@pytest.mark.parametrize("day", [SPRING, AUTUMN], ids=["skipped hour", "repeated hour"])
@pytest.mark.parametrize("expression", ["30 2 * * *", "0 30 2 * * *", "20 30 2 * * *"])
def test_a_fixed_time_fires_once_on_a_day_when_the_clocks_change(day, expression):
    cron = Cron(expression, "Europe/Paris")
    tick = cron.next_after(day - timedelta(hours=6))
    assert tick.date() == day.date()
    assert cron.next_after(tick).date() == (day + timedelta(days=1)).date()


@given(
    st.sampled_from(["30 2 * * *", "*/20 * * * *", "@hourly", "5,50 30 2 * * *"]),
    st.sampled_from([SPRING, AUTUMN]),
    st.integers(0, 180),
)
def test_the_next_tick_is_never_in_the_past(expression, day, minutes):
    moment = day + timedelta(minutes=minutes)
    assert moment < Cron(expression, "Europe/Paris").next_after(moment) <= moment + timedelta(hours=26)


@pytest.mark.parametrize("day", [SPRING, AUTUMN], ids=["skipped hour", "repeated hour"])
def test_a_frequent_schedule_keeps_its_pace_while_the_clocks_change(day):
    cron, tick = Cron("*/30 * * * * *", "Europe/Paris"), day
    for _ in range(360):
        tick = cron.next_after(tick)
    assert tick == day + timedelta(hours=3)


def test_an_alias_is_read_in_the_schedules_time_zone():
    assert Cron("@daily", "Asia/Tokyo").next_after(SPRING) == SPRING + timedelta(hours=15)


@pytest.mark.parametrize(
    ("expression", "timezone", "named"),
    [
        ("61 * * * *", "UTC", "61"),
        ("daily", "UTC", "daily"),
        ("0 0 30 2 *", "UTC", "30 2"),
        ("@daily", "Mars/Olympus", "Mars"),
        ("@daily", "", "timezone"),
    ],
)
def test_a_schedule_that_cannot_fire_is_refused_by_name(expression, timezone, named):
    with pytest.raises(InvalidJob, match=named):
        Cron(expression, timezone).check()
