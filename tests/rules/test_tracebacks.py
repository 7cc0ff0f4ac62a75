import traceback

import pytest

from queueops.rules.failures import tracebacks
from queueops.rules.failures.tracebacks import traceback_of
from queueops.rules.secrets.masks import Mask
from queueops.rules.text import ERROR_LIMIT


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


def throw(error):
    raise error


def caught(function, *args):
    try:
        function(*args)
    except BaseException as error:
        return error


def plain(number):
    raise RuntimeError(f"order {number}")


def two_places_on_one_line(number):
    return (1 / (number % 2)) + (2 / (number % 2 - 1))


def caused(number):
    raise KeyError(number) from caught(plain, number)


def while_handling(number):
    try:
        caused(number)
    except KeyError:
        plain(number + 1)


def suppressed(number):
    try:
        plain(number)
    except RuntimeError:
        raise KeyError(number) from None


def grouped(number):
    inner = ExceptionGroup("inner", [caught(caused, number), ValueError("never raised")])
    raise ExceptionGroup(f"outer {number}", [caught(plain, number), inner])


def circular(number):
    first, second = caught(plain, number), caught(caused, number)
    first.__cause__, second.__cause__ = second, first
    raise first


def noted(number):
    error = caught(plain, number)
    error.add_note(f"customer {number}")
    raise error


def bad_syntax(number):
    compile(f"{number} +", "<rule>", "eval")


def endless(number):
    endless(number)


FAULTS = [plain, two_places_on_one_line, caused, while_handling, suppressed, grouped, circular, noted, bad_syntax]


@pytest.mark.parametrize("fault", [*FAULTS, endless])
def test_a_traceback_reads_as_python_prints_it_each_time_that_the_fault_strikes(fault):
    for number in range(4):
        error = caught(fault, number)
        assert traceback_of(error, Mask()) == "".join(traceback.format_exception(error)).rstrip()


def test_faults_in_ever_new_places_do_not_fill_the_memory():
    for number in range(3 * tracebacks._MOST_STACKS):
        error = caught(exec, compile("1 / 0", f"<rule {number}>", "exec"))
        assert f'File "<rule {number}>"' in traceback_of(error, Mask())
    assert len(tracebacks._stacks) <= tracebacks._MOST_STACKS


def test_a_huge_message_does_not_push_out_the_type_or_the_frames():
    text = traceback_of(caught(throw, KeyError("x" * 5_000_000)), Mask())
    assert "in caught" in text and "KeyError" in text and len(text) <= ERROR_LIMIT


def test_an_exception_that_cannot_be_printed_is_still_named():
    assert "Unprintable" in traceback_of(caught(throw, Unprintable()), Mask())
