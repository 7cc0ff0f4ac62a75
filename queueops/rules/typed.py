"""``typed=True``: arguments and results are converted by their annotations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Call = tuple[Sequence[Any], Mapping[str, Any]]


class Converter:
    def __init__(self, name: str, func: Callable[..., Any], takes_context: bool) -> None:
        self.name = name

    def dump_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """As plain JSON values. Raises ``InvalidJob``."""
        raise NotImplementedError

    def load_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """As the function wants them. Raises ``GiveUp``."""
        raise NotImplementedError

    def dump_result(self, value: Any) -> Any:
        """As a plain JSON value. Raises ``InvalidJob``."""
        raise NotImplementedError
