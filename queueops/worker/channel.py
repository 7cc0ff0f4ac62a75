"""Messages between a coordinator and its executor: length-prefixed pickles over a private socket pair."""

import pickle
import socket
import struct
from typing import Any

Message = tuple[Any, ...]  # a word, then its arguments

_LENGTH = struct.Struct("!I")


def pack(*message: Any) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


class Reader:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._buffer = b""

    def read(self) -> list[Message]:
        """The messages that one ``recv`` completes. Raises ``EOFError`` once the other side has gone."""
        try:
            data = self._socket.recv(100_000)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        data = self._buffer + data
        messages, start = [], 0
        while start + 4 <= len(data) and (end := start + 4 + _LENGTH.unpack_from(data, start)[0]) <= len(data):
            messages.append(pickle.loads(data[start + 4 : end]))
            start = end
        self._buffer = data[start:]
        return messages
