"""Keep what each attempt logs with its job."""

import copy
import logging
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.utils.log import RequireDebugFalse, RequireDebugTrue

from queueops.context.base import current
from queueops.executor import log_levels
from queueops.rules.secrets.masks import Mask
from queueops.rules.text import LOG_LIMIT

_LINE_LIMIT = 8_000
_FULL = f"[The log is cut here: an attempt keeps {LOG_LIMIT:,} characters.]\n"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NOT_ABOUT_THE_RECORD = (RequireDebugFalse, RequireDebugTrue)

RecordFactory = Callable[..., logging.LogRecord]


class CaptureHandler(logging.Handler):
    """Sends a record to the attempt in whose context it was made, so concurrent jobs never mix."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        context = current.get()
        if context is None or context.logged >= LOG_LIMIT:
            return
        handlers = list(filter(_is_projects, _handlers_for(record)))
        filtered = _as_filters_leave_it(record, handlers)
        if filtered is None:
            return
        try:
            line = context.mask.cut(self._formatted(filtered, handlers), _LINE_LIMIT) + "\n"
        except Exception:
            line = f"[A record from {record.pathname}:{record.lineno} could not be formatted.]\n"
        context.logged += len(line)
        if context.logged > LOG_LIMIT - len(_FULL):
            context.logged = LOG_LIMIT
            line = _FULL
        context.link.log(context.claim, line)

    def _formatted(self, record: logging.LogRecord, handlers: list[logging.Handler]) -> str:
        """As the project's own log has it, if that can be done."""
        if formatter := next((handler.formatter for handler in handlers if handler.formatter), None):
            with suppress(Exception):
                return _COLOUR.sub("", formatter.format(record))
        return self.format(record)


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        context = current.get()
        return context.mask.text(text) if context else text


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


def _as_filters_leave_it(record: logging.LogRecord, handlers: list[logging.Handler]) -> logging.LogRecord | None:
    """A filter may redact a record, or add a field that the format needs. None: the filters drop it.

    A record that one handler refuses and another writes has only been sent elsewhere, and is kept.
    """
    is_refused = is_written = False
    for handler in handlers:
        passes = record.levelno >= handler.level
        for each in handler.filters:
            record = copy.copy(record)
            with suppress(Exception):
                verdict = each.filter(record) if hasattr(each, "filter") else each(record)
                record = verdict if isinstance(verdict, logging.LogRecord) else record
                if not verdict:
                    passes = False
                    is_refused |= not isinstance(each, _NOT_ABOUT_THE_RECORD)
        is_written |= passes
    return None if is_refused and not is_written else record


def _has_no_handler(record: logging.LogRecord) -> bool:
    """Whether the record has reached the root without meeting a handler of the project's."""
    return len(list(_handlers_for(record))) <= 1  # the one that asks


def install() -> None:
    root = logging.getLogger()
    if not root.handlers:  # Nobody has configured logging.
        log_levels.let_info_through(root.level)
        console = logging.StreamHandler()  # It goes on printing warnings, as Python would.
        console.setLevel(logging.WARNING)
        console.setFormatter(_MaskingFormatter())
        console.addFilter(_has_no_handler)
        root.addHandler(console)
    elif apps.is_installed("queueops.site"):  # Its own settings have the root at INFO.
        log_levels.let_info_through(logging.WARNING)
    logging.setLogRecordFactory(masking_records(logging.getLogRecordFactory()))
    handler = CaptureHandler()
    for logger in where_records_end():
        logger.addHandler(handler)


def where_records_end() -> list[logging.Logger]:
    root = logging.getLogger()
    loggers = [log for log in root.manager.loggerDict.values() if isinstance(log, logging.Logger)]
    return [root, *(log for log in loggers if not log.propagate)]


def masking_records(make_record: RecordFactory) -> RecordFactory:
    """Mask a job's messages as they are made, so that no handler or error tracker gets its secrets."""

    def make_masked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        context = current.get()
        if context and context.mask.has_secrets:
            with suppress(Exception):  # A message that cannot be formatted is for the handlers to report.
                _mask_message(record, context.mask)
        return record

    return make_masked


def _mask_message(record: logging.LogRecord, mask: Mask) -> None:
    message = record.getMessage()
    masked = mask.text(message)
    if record.exc_info and record.exc_info[1]:
        trace = "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        if mask.text(trace) != trace:  # A handler would format the exception afresh, so it gets text instead.
            masked, record.exc_info = f"{masked}\n{mask.text(trace)}", None
    if masked != message:
        # structlog passes a dict, and its formatter needs one.
        record.msg = mask.value(record.msg) if isinstance(record.msg, dict) else masked
        record.args = ()
