"""Take in many requests before any is stored, so that a slow or failing iterable never holds a transaction open."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from queueops.rules.requests import Request

_CHUNK_JOBS = 2000
_CHUNK_BYTES = 2_000_000


class Spool:
    """Requests that can be read back in chunks any number of times. All but the first few wait in a temporary file."""

    def __init__(self, file: IO[bytes], requests: Iterable[Request]) -> None:
        self.count = 0
        self._chunks = 0
        self._file = file
        for chunk in _chunks(requests):
            pickle.dump([tuple(request) for request in chunk], file)
            self.count += len(chunk)
            self._chunks += 1

    def __iter__(self) -> Iterator[list[Request]]:
        self._file.seek(0)
        for _ in range(self._chunks):
            yield list(map(Request._make, pickle.load(self._file)))


@contextmanager
def spooled(requests: Iterable[Request]) -> Iterator[Spool]:
    with tempfile.SpooledTemporaryFile(_CHUNK_BYTES) as file:
        yield Spool(file, requests)


def _chunks(requests: Iterable[Request]) -> Iterator[list[Request]]:
    chunk = []
    size = 0
    for request in requests:
        chunk.append(request)
        size += len(request.payload) + len(request.meta or "")
        if len(chunk) >= _CHUNK_JOBS or size >= _CHUNK_BYTES:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk
