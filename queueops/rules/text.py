"""Turn anything into text that every database stores."""

ERROR_LIMIT = 16_000
NOTE_LIMIT = 2_000
LOG_LIMIT = 64_000
CUT = " [... cut ...] "


def storable(value: object, limit: int) -> str:
    """Escape NUL and lone surrogates, and cut the middle out of what is longer than ``limit`` characters."""
    text = "" if value is None else str(value)
    text = text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")
    if len(text) <= limit:
        return text
    head = (limit - len(CUT)) // 2
    tail = limit - len(CUT) - head
    return text[:head] + CUT + text[len(text) - tail :]


def message_of(error: BaseException) -> str:
    try:
        return str.__str__(str(error))
    except BaseException:
        return "<the exception cannot be printed>"
