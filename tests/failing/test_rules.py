import pickle
from datetime import UTC, datetime

import pytest

from queueops import Discard, GiveUp, InvalidJob, PermanentError, Retry, Task, task
from queueops.conf import parse
from queueops.display.tasks import options_in_words
from queueops.rules.failures.endings import Ending, Facts, Outcome, decide
from queueops.rules.failures.errors import ErrorRules, retry_delay
from queueops.rules.options import Policy
from queueops.rules.routes import queue_for
from tests.failing import handlers


def group(*errors):
    return BaseExceptionGroup("several", errors)


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (ConnectionResetError(), "error"),
        (ValueError(), "hopeless"),
        (SystemExit(), "hopeless"),
        (KeyError(), "discarded"),
        (group(KeyError(), group(Discard())), "discarded"),
        (group(KeyError(), ConnectionError()), "error"),
        (group(ConnectionError(), ValueError()), "hopeless"),
        (group(Retry(), ValueError()), "error"),
        (group(Retry(), GiveUp()), "hopeless"),
        (group(Discard(), GiveUp(), group(PermanentError())), "permanent"),
    ],
)
def test_the_gravest_member_of_a_group_decides(error, ending):
    assert ErrorRules((ConnectionError,), (KeyError,)).ending(error) == ending


def test_what_is_raised_on_purpose_outranks_the_options():
    raised = [Retry(), GiveUp(), Discard(), PermanentError()]
    for rules in (ErrorRules(), ErrorRules(()), ErrorRules(discard_on=(Exception,))):
        assert list(map(rules.ending, raised)) == ["error", "hopeless", "discarded", "permanent"]


def test_the_longest_delay_of_a_group_counts_and_survives_pickling():
    assert retry_delay(group(Retry(after=0), Retry(), pickle.loads(pickle.dumps(Retry(after=9))))) == 9
    assert (retry_delay(Retry(after=0)), retry_delay(Retry())) == (0, None)
    careless = Retry()
    careless.after = "120"  # as a subclass might, straight from a header
    assert retry_delay(careless) is None
    for wrong in (lambda: Retry(60), lambda: Retry(after=-1), lambda: Retry(after=float("nan"))):
        with pytest.raises(InvalidJob, match="Retry"):
            wrong()


@pytest.mark.parametrize(
    ("ending", "rules", "more", "expected"),
    [
        ("timeout", ErrorRules((OSError,)), {}, "scheduled timeout"),
        ("timeout", ErrorRules(()), {}, "dead timeout"),
        ("timeout", ErrorRules(discard_on=(TimeoutError,)), {}, "cancelled discarded"),
        ("timeout", ErrorRules(discard_on=(TimeoutError,)), {"on_crash": "quarantine"}, "quarantined uncertain"),
        ("timeout", ErrorRules(()), {"step_open": True}, "quarantined uncertain"),
        ("crashed", ErrorRules((), (BaseException,)), {}, "ready crashed"),
        ("interrupted", ErrorRules((), (BaseException,)), {}, "ready interrupted"),
        ("discarded", ErrorRules(), {"step_open": True}, "quarantined uncertain"),
        ("discarded", ErrorRules(), {"cancel_requested": True}, "cancelled None"),
        ("hopeless", ErrorRules(), {"step_open": True}, "quarantined uncertain"),
    ],
)
def test_a_timeout_counts_as_a_timeout_error_and_an_open_step_outranks_all(ending, rules, more, expected):
    more = dict(more)
    policy = Policy(more.pop("on_crash", "retry"), 5, 60, 1, rules.on_timeout)
    decision = decide(Outcome(Ending(ending)), Facts(1, 5, 0, policy, **more))
    assert f"{decision.state} {decision.reason}" == expected


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"retry_on": ValueError()}, "retry_on takes an exception class"),
        ({"discard_on": ("KeyError",)}, "discard_on takes an exception class"),
        ({"on_failure": print}, "on_failure takes a task"),
        ({"on_failure": handlers.choosy}, r"called as choosy\(job_id=...\)"),
        ({"on_failure": Task(lambda job_id, why: None, {"name": "two"})}, "missing a required argument: 'why'"),
        ({"on_failure": handlers.mark_failed.using(key="k")}, "no key"),
        ({"on_failure": handlers.mark_failed.using(run_after=datetime(2030, 1, 1, tzinfo=UTC))}, "fixed time"),
    ],
)
def test_an_option_that_cannot_work_is_refused_where_it_is_declared(options, says):
    with pytest.raises(InvalidJob, match=says):
        task(name="never_declared", **options)(lambda: None)


def test_an_exact_route_comes_first_and_then_the_first_pattern():
    routes = parse({"ROUTES": {"shop.mail.*": "mail", "shop.*": "shop", "shop.mail.urgent": "now"}})[0].routes
    names = ["shop.mail.a.b", "shop.mail.urgent", "shop.charge", "Shop.charge", "my.shop.charge"]
    assert [queue_for(name, routes) for name in names] == ["mail", "now", "shop", None, None]


@pytest.mark.parametrize(
    "given",
    [
        {"ROUTES": ["a"]},
        {"ROUTES": {"a": {"queue": "b"}}},
        {"ROUTES": {"": "b"}},
        {"MIDDLEWARE": "a.B"},
        {"MIDDLEWARE": [int]},
    ],
)
def test_a_setting_of_the_wrong_shape_is_named(given):
    (problem,) = parse(given)[1]
    assert f"QUEUEOPS[{next(iter(given))!r}]" in problem


def test_the_options_are_put_in_words(settings):
    settings.QUEUEOPS = {"ROUTES": {"cho*": "picky"}}
    said = options_in_words(handlers.choosy.declared_options() | {"typed": True})
    assert said["Queue"] == "Its jobs go to picky, as ROUTES says."
    assert said["After an error"] == (
        "ConnectionError is retried after about 5 s. The job is dead after 2 attempts, "
        "or at once after any other error."
    )
    assert said["Expected errors"].startswith("Entry.DoesNotExist discards the job")
    assert said["On failure"].startswith("mark_failed is enqueued")
    assert "annotations" in said["Arguments"]
    assert "unless its handler raises Retry" in options_in_words(handlers.deaf.declared_options())["After an error"]
