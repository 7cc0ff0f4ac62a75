"""What a callable takes."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # By default annotations are evaluated, and they may name what is imported only under TYPE_CHECKING.
    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def signature(func: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Our replacement for ``inspect.signature``. A builtin that does not say what it takes may take anything."""
    try:
        return _signature(func, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):
        return _ANY_ARGUMENTS


def job_signature(func: Callable[..., Any], takes_context: bool, *, follow_wrapped: bool = True) -> inspect.Signature:
    """What a job passes: all but the context."""
    parameters = list(signature(func, follow_wrapped=follow_wrapped).parameters.values())
    if takes_context and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return inspect.Signature(parameters)


def positional_names(signature: inspect.Signature) -> list[str]:
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [parameter.name for parameter in signature.parameters.values() if parameter.kind in kinds]
