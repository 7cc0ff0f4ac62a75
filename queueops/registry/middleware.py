"""The classes of ``QUEUEOPS["MIDDLEWARE"]``. Each process makes one instance of each, when it first needs them."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from queueops.conf import config
from queueops.exceptions import InvalidJob
from queueops.rules.arguments import callables, payloads
from queueops.rules.arguments.meta import ALWAYS_INCIDENTAL
from queueops.rules.text import message_of, storable

if TYPE_CHECKING:
    from queueops.context import Context
    from queueops.declare import Task


class Installed(NamedTuple):
    """The methods that there are, by the path of their class, in the order of the setting."""

    instances: list[object]
    on_enqueue: list[tuple[str, "Callable[[Task[..., Any], dict[str, Any]], object]"]]
    around: list[tuple[str, "Callable[[Task[..., Any], Context], AbstractContextManager[object]]"]]
    incidental: frozenset[str]  # the names in meta that do not say whose job it is


@functools.cache
def installed() -> Installed:
    """Raises ``ImproperlyConfigured``."""
    found = Installed([], [], [], ALWAYS_INCIDENTAL)
    for path in config().middleware:
        found.instances.append(instance := _instance(path))
        if on_enqueue := _method(path, instance, "on_enqueue", "task, meta"):
            found.on_enqueue.append((path, on_enqueue))
        if around := _method(path, instance, "around", "task, context"):
            found.around.append((path, around))
        found = found._replace(incidental=found.incidental | _incidental(path, instance))
    return found


def meta_after_on_enqueue(task: "Task[..., Any]", given: str | None, *, own_errors: bool) -> str | None:
    """What ``on_enqueue`` raises becomes an ``InvalidJob``, unless ``own_errors``."""
    if not (methods := installed().on_enqueue):
        return given
    meta = payloads.decode_meta(given)
    for path, on_enqueue in methods:
        try:
            on_enqueue(task, meta)
        except Exception as error:
            if own_errors:
                raise
            said = f"{type(error).__name__}: {storable(message_of(error), 500)}".removesuffix(": ")
            raise InvalidJob(f"The middleware {path} refused the job: {said}") from error
    try:
        return payloads.encode_meta(meta)
    except InvalidJob as error:
        raise InvalidJob(f"After the middleware's on_enqueue, {error}") from None


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "QUEUEOPS":
        installed.cache_clear()


def _instance(path: str) -> object:
    try:
        kind = import_string(path)
    except Exception as error:
        raise _bad(path, f"cannot be imported: {type(error).__name__}: {message_of(error)}") from error
    if not isinstance(kind, type):
        raise _bad(path, "is not a class. Name a class that has on_enqueue(task, meta), around(task, context) or both.")
    try:
        return kind()
    except Exception as error:
        raise _bad(
            path, f"cannot be made: {kind.__name__}() raised {type(error).__name__}: {message_of(error)}"
        ) from error


def _incidental(path: str, instance: object) -> frozenset[str]:
    names = getattr(instance, "incidental", ())
    if not isinstance(names, tuple | list | set | frozenset) or not all(isinstance(name, str) for name in names):
        raise _bad(path, f"has incidental = {names!r}. Give a tuple of names in meta, such as ('user_agent',).")
    return frozenset(names)


def _method(path: str, instance: object, name: str, parameters: str) -> Any:
    if (method := getattr(instance, name, None)) is None:
        return None
    if iscoroutinefunction(method) or inspect.isasyncgenfunction(inspect.unwrap(method)):
        raise _bad(path, f"has an async {name}. Use a plain def, which serves async tasks too.")
    if inspect.isgeneratorfunction(method):
        advice = "Decorate it with contextlib.contextmanager." if name == "around" else "Use no `yield`."
        raise _bad(path, f"has a generator as its {name}. {advice}")
    try:
        callables.signature(method).bind(None, None)
    except TypeError:
        fits = False
    else:
        fits = callable(method)
    if not fits:
        raise _bad(path, f"has an {name} that cannot be called as {name}({parameters}).")
    return method


def _bad(path: str, problem: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"QUEUEOPS['MIDDLEWARE'] names {path!r}, which {problem}")
