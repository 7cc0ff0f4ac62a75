"""Keep what each attempt logs with its job."""

import logging

from queueops.executor.attempt import current
from queueops.rules.text import LOG_LIMIT

_LINE_LIMIT = 8_000
_FULL = f"[The log is cut here: an attempt keeps {LOG_LIMIT:,} characters.]\n"


class CaptureHandler(logging.Handler):
    """Sends a record to the attempt in whose context it was made, so concurrent jobs never mix."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))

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


def _has_no_handler(record: logging.LogRecord) -> bool:
    """Whether the record has reached the root without meeting a handler of the project's."""
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger and logger is not logging.root:
        if any(not isinstance(handler, CaptureHandler) for handler in logger.handlers):
            return False
        logger = logger.parent
    return len(logging.root.handlers) <= 2  # this one, and the CaptureHandler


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
