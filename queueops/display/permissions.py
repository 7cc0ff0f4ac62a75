"""What a person may see and do, the same on the dashboard, in the admin and in the metrics."""

from collections.abc import Callable

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.utils.module_loading import import_string

from queueops.conf import config
from queueops.rules.arguments import callables
from queueops.rules.text import message_of

VIEW, OPERATE, ENQUEUE = "queueops.view_job", "queueops.operate_job", "queueops.add_job"

Access = Callable[[HttpRequest, str], object]


def has_permission(request: HttpRequest, permission: str) -> bool:
    """Only someone who is logged in has any. Whoever may act on jobs may also look at them."""
    if not request.user.is_authenticated:
        return False
    allows = access()
    return bool(allows(request, permission) or (permission == VIEW and allows(request, OPERATE)))


def access() -> Access:
    """The function that ``QUEUEOPS["ACCESS"]`` names, or else Django's permissions. Raises ``ImproperlyConfigured``."""
    path = config().access
    if path is None:
        return _by_djangos_permissions
    try:
        found: Access = import_string(path)
    except ImportError as error:
        raise _bad(path, f"cannot be imported: {message_of(error)}") from error
    # A coroutine or an instance would count as True, and let everybody in.
    if iscoroutinefunction(found) or isinstance(found, type) or not callable(found):
        raise _bad(path, "is no plain function. Write `def access(request, permission)`, returning True or False.")
    try:
        callables.signature(found).bind(None, None)
    except TypeError:
        raise _bad(path, "cannot be called with (request, permission).") from None
    return found


def _by_djangos_permissions(request: HttpRequest, permission: str) -> bool:
    return request.user.has_perm(permission)


def _bad(path: str, problem: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"QUEUEOPS['ACCESS'] names {path!r}, which {problem}")
