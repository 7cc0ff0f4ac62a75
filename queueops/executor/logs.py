"""Keep what each attempt logs with its job."""

import copy
import logging
import re
from collections.abc import Iterator
from contextlib import suppress

from queueops.executor.attempt import current
from queueops.rules.text import LOG_LIMIT

_LINE_LIMIT = 8_000
_FULL = f"[The log is cut here: an attempt keeps {LOG_LIMIT:,} characters.]\n"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class CaptureHandler(logging.Handler):
    """Sends a record to the attempt in whose context it was made, so concurrent jobs never mix."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))

    def format(self, record: logging.LogRecord) -> str:
        """As the project's own log has it, if that can be done."""
        handlers = list(filter(_is_projects, _handlers_for(record)))
        record = _as_filters_leave_it(record, handlers)
        if formatter := next((handler.formatter for handler in handlers if handler.formatter), None):
            with suppress(Exception):
                return _COLOUR.sub("", formatter.format(record))
        return super().format(record)

    def emit(self, record: logging.LogRecord) -> None:
        context = current.get()
        if context is None or context.logged >= LOG_LIMIT:
            return
        try:
            line = context.mask.cut(self.format(record), _LINE_LIMIT) + "\n"
        except Exception:
            line = f"[A record from {record.pathname}:{record.lineno} could not be formatted.]\n"
        context.logged += len(line)
        if context.logged > LOG_LIMIT - len(_FULL):
            context.logged, line = LOG_LIMIT, _FULL
        context.link.log(context.claim, line)


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return context.mask.text(text) if (context := current.get()) else text


def _handlers_for(record: logging.LogRecord) -> Iterator[logging.Handler]:
    """Those on its way from its logger to the root, but for the one that keeps it with its job."""
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger:
        yield from (handler for handler in logger.handlers if not isinstance(handler, CaptureHandler))
        logger = logger.parent if logger.propagate else None


def _is_projects(handler: logging.Handler) -> bool:
    """``LOGGING`` names its handlers, and ``basicConfig`` makes plain ones. A test runner's are neither."""
    is_plain = type(handler) in (logging.StreamHandler, logging.FileHandler)
    return bool(handler.name or is_plain) and not isinstance(handler.formatter, _MaskingFormatter)


def _as_filters_leave_it(record: logging.LogRecord, handlers: list[logging.Handler]) -> logging.LogRecord:
    """A filter may redact a record, or add a field that the format needs, and not every record reaches it.

    Its verdict is not taken: one such as ``RequireDebugTrue`` is about its handler, and would empty every job's log.
    """
    for each in [each for handler in handlers for each in handler.filters]:
        record = copy.copy(record)
        with suppress(Exception):
            replaced = each.filter(record) if hasattr(each, "filter") else each(record)
            record = replaced if isinstance(replaced, logging.LogRecord) else record
    return record


def _has_no_handler(record: logging.LogRecord) -> bool:
    """Whether the record has reached the root without meeting a handler of the project's."""
    return len(list(_handlers_for(record))) <= 1  # the one that asks


def install() -> None:
    root = logging.getLogger()
    if not root.handlers:
        # Nobody has configured logging. Keep INFO with the job, and go on printing warnings as Python would.
        root.setLevel(min(root.level, logging.INFO))
        console = logging.StreamHandler()
        console.setLevel(logging.WARNING)
        console.setFormatter(_MaskingFormatter())
        console.addFilter(_has_no_handler)
        root.addHandler(console)
    apart = [log for log in root.manager.loggerDict.values() if isinstance(log, logging.Logger) and not log.propagate]
    handler = CaptureHandler()
    for logger in (root, *apart):
        logger.addHandler(handler)
