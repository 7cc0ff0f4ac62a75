"""Read the stored results that a replay needs many at a time, and yet never all of a huge job's at once."""

import threading
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

PAGE = 4_000_000  # characters


def take_page(unread: dict[K, int], wanted: K) -> list[K]:
    """Remove the wanted key from ``unread``, which has each key's size, and as many others as fit on its page."""
    page = [wanted]
    size = unread.pop(wanted)
    for key in list(unread):
        size += unread[key]
        if size > PAGE:
            break
        page.append(key)
        del unread[key]
    return page


class Pages(Generic[K, V]):
    """Gives each value once, and then forgets it. Any thread may use it."""

    def __init__(self, sizes: Callable[[], dict[K, int]], read: Callable[[list[K]], Mapping[K, V]]) -> None:
        self._sizes = sizes
        self._read = read
        self._lock = threading.Lock()
        self._unread: dict[K, int] | None = None
        self._values: dict[K, V] = {}

    def take(self, key: K) -> V | None:
        """None if ``sizes`` does not have the key, or its value has been taken."""
        with self._lock:
            if self._unread is None:
                self._unread = self._sizes()
            if key in self._unread:
                self._values.update(self._read(take_page(self._unread, key)))
            return self._values.pop(key, None)
