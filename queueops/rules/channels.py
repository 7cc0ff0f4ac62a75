"""Where alerts go. A channel's URL holds its credentials, so it is never stored, logged or shown."""

import hashlib
import re
from dataclasses import dataclass, field

from queueops.exceptions import InvalidJob

SEND_WITHIN = 20  # seconds that one try may take


@dataclass(frozen=True)
class Channel:
    name: str  # its place in the setting and its scheme, such as "channel 2 (slack)"
    url: str = field(repr=False)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.url.encode(errors="backslashreplace")).hexdigest()[:8]


def is_refusal(error: str) -> bool:
    """Whether a try's error may be about that message alone, rather than a service that is away or busy."""
    return bool(re.fullmatch(r"the service (refused it|answered with status (?!408|429|5)\d+)", error))


def from_urls(what: str, urls: object) -> tuple[Channel, ...]:
    """The channels for a setting's list of URLs. A URL that is given twice is one channel."""
    if not isinstance(urls, list | tuple):
        raise InvalidJob(f"{what} must be a list of Apprise URLs, not of type {type(urls).__name__}.")
    found: dict[str, Channel] = {}
    for number, url in enumerate(urls, 1):
        match = re.fullmatch(r"\s*((\w{1,32})://.*?)\s*", url) if isinstance(url, str) else None
        if not match:
            raise InvalidJob(f"Item {number} of {what} must be an Apprise URL, such as 'slack://TOKEN/#ops'.")
        stripped, scheme = match.groups()
        found.setdefault(stripped, Channel(f"channel {number} ({scheme.lower()})", stripped))
    return tuple(found.values())
