from datetime import datetime

import pytest
from django.db import transaction

import queueops
from queueops.models import Job
from queueops.rules.flow import Rate
from tests.flow.tasks import by_customer, debounced, unique
from tests.support.shop.tasks import echo


async def asynchronous(customer):
    return customer


@queueops.task(rate="5/s", rate_name="agreed")
def first_to_name_it():
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[
            ({"rate": bad}, 'as in "5/s"')
            for bad in (5, "5", "0/s", "0.5/s", "-1/s", "5/week", "5/s\n2", "9" * 10 + "/s")
        ],
        ({"rate_by": by_customer}, "rate_by means nothing without rate"),
        ({"rate_name": "x"}, "rate_name means nothing without rate"),
        ({"rate": "1/s", "rate_name": ""}, "rate_name must be a non-empty string"),
        ({"rate": "6/s", "rate_name": "agreed"}, "first_to_name_it has 5/s and bad has 6/s"),
        ({"rate": "5/s", "rate_name": "agreed", "rate_by": by_customer}, "bad has 5/s with rate_by"),
        ({"ordered_by": "customer"}, "ordered_by must be a plain function"),
        ({"unique_by": asynchronous}, "unique_by must be a plain function"),
        ({"unique": "yes"}, "unique must be True or False"),
        ({"unique": False, "debounce": 5}, "cannot go with unique=False"),
        ({"debounce": 0}, "debounce must be more than 0 seconds"),
        ({"debounce_max": 5}, "debounce_max means nothing without debounce"),
        ({"debounce": 5, "debounce_max": 4}, "debounce_max must be at least debounce"),
        ({"expires": 0}, "expires, if not a datetime, must be more than 0 seconds"),
        ({"expires": datetime(2030, 1, 1)}, "naive datetime"),
        ({"on_failure": debounced}, "cannot be unique or debounced"),
    ],
)
def test_a_bad_option_fails_at_declaration(options, message):
    with pytest.raises(queueops.InvalidJob, match=message):
        queueops.task(name="bad", **options)(lambda customer: None)


def test_a_value_must_have_a_text_that_is_the_same_everywhere_and_an_error_keeps_secrets():
    def line_of(function, **kwargs):
        return queueops.Task(dict, {"name": "t", "ordered_by": function}).prepare(**kwargs).flow.line

    assert line_of(lambda: {8, 0}) == line_of(lambda: {0, 8})
    for function in (object, lambda: (n for n in "ab")):
        with pytest.raises(queueops.InvalidJob, match="has no text to compare"):
            line_of(function)
    with pytest.raises(queueops.InvalidJob, match="invalid literal") as raised:
        line_of(lambda api_key: int(api_key), api_key="sk_live_abcdef")
    assert "sk_live" not in str(raised.value)


def test_a_rates_name_cannot_pass_for_anothers_name_and_value():
    assert Rate("api", 1, 1, "eu").key != Rate("api:eu", 1, 1).key


def test_debounce_max_is_ten_times_debounce():
    assert queueops.task(name="by default", debounce=5)(lambda: None).prepare().debounce == (5, 50)


def test_a_unique_job_can_have_no_key_and_a_schedule_keeps_no_expiry(sqlite):
    with pytest.raises(queueops.InvalidJob, match="can have no key"):
        unique.using(key="k")
    with pytest.raises(queueops.InvalidJob, match="Give expires to the task's declaration"):
        queueops.schedule("often", echo.using(expires=5).prepare(), every=60)


@pytest.mark.parametrize("option", ["rate_by", "ordered_by", "unique_by"])
def test_a_function_that_raises_refuses_the_job_and_leaves_the_transaction_usable(sqlite, option):
    task = queueops.task(name=f"raises in {option}", rate="1/s", **{option: lambda order: order["customer"]})(len)
    with transaction.atomic():
        with pytest.raises(queueops.InvalidJob, match=f"{option} of raises in {option} failed .*KeyError: 'customer'"):
            task.enqueue({})
        assert not Job.objects.exists()


@pytest.mark.parametrize(
    ("function", "unknown"),
    [
        (lambda page: page, "page"),
        (lambda page, **_: page, "page"),
        (lambda page_id, site: site, "site"),
        (lambda a, b, c: c, "c"),
        (lambda page_id: page_id, None),
        (lambda site, page: page, None),
        (lambda site, *_: site, None),
        (lambda page_id, shard=1: page_id, None),
    ],
)
def test_a_by_function_that_would_get_another_argument_than_it_names_is_refused(function, unknown):
    def declare():
        return queueops.Task(lambda site_id, page_id: None, {"name": "reindex", "unique_by": function})

    if unknown is None:
        assert declare().prepare(1, 2).flow.unique
    else:
        with pytest.raises(queueops.InvalidJob, match=rf"unique_by takes '{unknown}', but reindex\(site_id, page_id\)"):
            declare()
