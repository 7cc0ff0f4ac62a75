import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from queueops.rules.cron import Cron
from queueops.rules.cron_advice import advice_on


def ticks(expression, count=40):
    cron, found = Cron(expression, "UTC"), [datetime(2029, 12, 31, 23, 59, 59, tzinfo=UTC)]
    for _ in range(count):
        found.append(cron.next_after(found[-1]))
    return found[1:]


def written(expression):
    (advice,) = advice_on(expression)
    return re.findall(r"'([^']+)'", advice.remedy)


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "@daily",
            "* * * * *",
            "*/15 * * * *",
            "5/15 * * * *",
            "*/60 * * * *",
            "0 */24 * * *",
            "0 9-17/3 * * MON-FRI",
        ),
        *(
            "0 0 1 */3 *",
            "0 0 L * *",
            "0 0 * * 1#1",
            "0 0 */1 * *",
            "0 9 1-7 * */7",
            "*/10 * * * * *",
            "0 0 1-31/2 * *",
        ),
    ],
)
def test_an_expression_that_means_what_it_says_gets_no_advice(expression):
    assert advice_on(expression) == []


@pytest.mark.parametrize(
    "expression",
    [
        *("*/90 * * * *", "*/45 * * * *", "*/7 * * * *", "3/25 * * * *", "0-59/90 * * * *", "1,*/40 * * * *"),
        *("0 */5 * * *", "0 */36 * * *", "0 0 */2 * *", "0 0 */7 * *", "0 0 1 */5 *", "0 0 * * */2"),
        *("*/90 * * * * *", "* */2 * * *", "* */5 * * * *"),
    ],
)
def test_a_misleading_step_is_told_how_to_say_what_it_does(expression):
    kept = written(expression)[-1]
    assert ticks(kept) == ticks(expression)
    assert all(advice_on(each) == [] for each in written(expression))


@pytest.mark.parametrize(
    ("expression", "seconds"),
    [
        ("*/90 * * * *", 5400),
        ("*/120 * * * *", 7200),
        ("*/45 * * * *", 2700),
        ("*/90 * * * * *", 90),
        ("* */2 * * *", 7200),
    ],
)
def test_what_is_offered_for_even_gaps_has_them(expression, seconds):
    merged = sorted(tick for each in written(expression)[:-1] for tick in ticks(each))[:40]
    assert {later - earlier for earlier, later in pairwise(merged)} == {timedelta(seconds=seconds)}


def test_both_day_fields_are_told_how_to_ask_for_both_and_for_either():
    both, *either = written("0 9 8-14 * MON")
    assert {(tick.weekday(), 8 <= tick.day <= 14) for tick in ticks(both)} == {(0, True)}
    assert sorted({tick for each in either for tick in ticks(each)})[:40] == ticks("0 9 8-14 * MON")
    assert "test the weekday in the task" in advice_on("0 0 13 * 5")[0].remedy


def test_six_fields_start_with_the_second():
    assert [tick.second for tick in ticks("*/15 * * * * *", 4)] == [0, 15, 30, 45]
