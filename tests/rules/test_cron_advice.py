import re
from datetime import UTC, datetime

import pytest

import queueops
from queueops import InvalidJob
from queueops.rules.schedules import timing
from queueops.rules.schedules.cron import Cron

PLAIN = [
    *("@daily", "* * * * *", "*/15 * * * *", "5/15 * * * *", "*/60 * * * *", "0 */24 * * *", "0 9-17/3 * * MON-FRI"),
    *("0 0 1 */3 *", "0 0 L * *", "0 0 * * 1#1", "0 0 */1 * *", "0 9 1-7 * */7", "*/10 * * * * *", "0 0 1-31/2 * *"),
]
MISLEADING = [
    *("*/90 * * * *", "*/45 * * * *", "*/7 * * * *", "3/25 * * * *", "0-59/90 * * * *", "1,*/40 * * * *"),
    *("0 */5 * * *", "0 */36 * * *", "0 0 */2 * *", "0 0 */7 * *", "0 0 1 */5 *", "0 0 * * */2"),
    *("*/90 * * * * *", "* */2 * * *", "* */5 * * * *"),
]


def ticks(expression, count=40):
    cron, found = Cron(expression, "UTC"), [datetime(2029, 12, 31, 23, 59, 59, tzinfo=UTC)]
    for _ in range(count):
        found.append(cron.next_after(found[-1]))
    return found[1:]


def refusal(expression):
    with pytest.raises(InvalidJob) as refused:
        queueops.task(name="misleads", cron=expression)(lambda: None)
    return str(refused.value)


def offered(expression):
    """The whole expressions that the refusal quotes, apart from the one that it is about."""
    return [each for each in re.findall(r"'([^']+)'", refusal(expression))[1:] if " " in each]


@pytest.mark.parametrize("expression", PLAIN)
def test_an_expression_that_means_what_it_says_is_accepted(expression):
    assert timing.checked({"cron": expression}) == {"cron": expression}


@pytest.mark.parametrize("expression", MISLEADING)
def test_a_misleading_step_is_refused_and_told_how_to_say_what_it_does(expression):
    assert ticks(offered(expression)[-1]) == ticks(expression)
    for each in offered(expression):
        timing.checked({"cron": each})


def test_a_step_that_was_meant_as_an_interval_is_told_of_every():
    assert "every=5400" in refusal("*/90 * * * *")
    assert "every=" not in refusal("*/45 9 * * *")


def test_both_day_fields_are_told_how_to_ask_for_both_and_for_either():
    both, *either = offered("0 9 8-14 * MON")
    assert {(tick.weekday(), 8 <= tick.day <= 14) for tick in ticks(both)} == {(0, True)}
    assert sorted({tick for each in either for tick in ticks(each)})[:40] == ticks("0 9 8-14 * MON")
    assert "0 0 13 * &5" in refusal("0 0 13 * 5")


def test_six_fields_start_with_the_second():
    assert [tick.second for tick in ticks("*/15 * * * * *", 5)] == [0, 15, 30, 45, 0]
