"""Ready-made classes for ``QUEUEOPS["MIDDLEWARE"]``. Each is imported on demand, and needs only its own library."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured

if TYPE_CHECKING:
    from queueops.middleware.locale import Locale
    from queueops.middleware.otel import OpenTelemetry
    from queueops.middleware.sentry import Sentry

__all__ = ["Locale", "OpenTelemetry", "Sentry"]

# The module, which is also the name of the extra, and the library.
_HOMES = {
    "Locale": ("locale", "django"),
    "OpenTelemetry": ("otel", "opentelemetry"),
    "Sentry": ("sentry", "sentry_sdk"),
}

if not TYPE_CHECKING:  # so that a type checker still catches a misspelt name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"{__name__} has no {name!r}; it has {', '.join(_HOMES)}.")
        module, library = _HOMES[name]
        if not find_spec(library):
            raise ImproperlyConfigured(f"{name} needs {library}: pip install 'queueops[{module}]'.")
        return getattr(import_module(f"{__name__}.{module}"), name)
