"""Messages between a coordinator and its executor: length-prefixed pickles over a private socket pair."""

import ctypes
import pickle
import socket
import struct
import threading
from typing import Any

Message = tuple[Any, ...]  # a word, then its arguments

_LENGTH = struct.Struct("!I")
_send_holding_the_gil = ctypes.PyDLL(None).send
_send_holding_the_gil.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int)
_send_holding_the_gil.restype = ctypes.c_ssize_t


def pack(*message: Any) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


class Writer:
    """For the many threads of an executor."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._lock = threading.Lock()

    def send(self, *message: Any) -> None:
        data = pack(*message)
        with self._lock:
            # socket.send would hand the GIL to another thread after every job, which doubles an executor's cost.
            sent = _send_holding_the_gil(self._socket.fileno(), data, len(data), socket.MSG_DONTWAIT)
            if sent < len(data):
                self._socket.sendall(data[max(sent, 0) :])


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
