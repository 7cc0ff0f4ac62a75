"""Which queues a worker serves. It is given names and globs, such as ``t-*``, and with none it serves all."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase


def serves(given: Sequence[str], queue: str) -> bool:
    return not given or queue in given or any(fnmatchcase(queue, each) for each in given)


def among(given: Sequence[str], queues: Iterable[str]) -> list[str]:
    return [queue for queue in queues if serves(given, queue)]


def is_glob(given: str) -> bool:
    return any(character in given for character in "*?[")
