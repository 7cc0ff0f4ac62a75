from datetime import UTC, datetime, timedelta

import pytest

import queueops
from queueops.display.schedules import in_own_zone, in_words, next_runs
from queueops.rules.schedules import timing
from queueops.rules.schedules.cron import Cron
from queueops.rules.schedules.timing import Every

NOON = datetime(2030, 3, 30, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"every": 0}, "at least 1 second"),
        ({"every": 0.5}, "at least 1 second"),
        ({"every": float("nan")}, "every must be"),
        ({"every": True}, "number of seconds or a timedelta"),
        ({"every": "30"}, "number of seconds or a timedelta"),
        ({"every": 30, "cron": "@daily"}, "only one of them"),
        ({"every": 30, "timezone": "UTC"}, "there is no cron"),
        ({"every": 30, "overlap": "wait"}, "'allow' or 'skip', not 'wait'"),
        ({"overlap": "skip"}, "no cron and no every"),
    ],
)
def test_a_bad_timing_fails_at_declaration(given, said):
    with pytest.raises(queueops.InvalidJob, match=said):
        queueops.task(**given)(lambda: None)


@pytest.mark.parametrize(("late", "following"), [(0, 30), (0.9, 30), (29.999, 30), (30, 60), (3601, 3630)])
def test_an_interval_keeps_its_beat_however_late_a_tick_is(late, following):
    every = timing.of(timing.checked({"every": timedelta(seconds=30)}))
    assert timing.following(every, NOON, NOON + timedelta(seconds=late)) == NOON + timedelta(seconds=following)


def test_the_next_runs_are_in_the_schedule_s_own_zone_across_a_change_of_the_clocks():
    cron = Cron("0 23 * * *", "Europe/Paris")
    assert [in_own_zone(run, cron) for run in next_runs(cron, NOON, 3)] == [
        "Sat 30 Mar 2030, 23:00:00 CET",
        "Sun 31 Mar 2030, 23:00:00 CEST",
        "Mon 01 Apr 2030, 23:00:00 CEST",
    ]


def test_the_next_runs_of_an_interval_that_is_kept_begin_with_its_next_tick():
    runs = next_runs(Every(60), NOON, 2, due=NOON + timedelta(seconds=5))
    assert [(run - NOON).seconds for run in runs] == [5, 65]


@pytest.mark.parametrize(
    ("seconds", "said"), [(1, "second"), (90, "90 seconds"), (7200, "2 hours"), (86400, "day"), (1.5, "1.5 s")]
)
def test_an_interval_is_told_exactly(seconds, said):
    assert in_words(Every(seconds)) == f"Every {said}"
