"""The messages between a worker and its executors: length-prefixed pickles over a private socket pair.

Both ends must run the same code, and an upgrade can replace it on disk under a running worker. So a worker tells each
executor its ``VERSION`` on the command line, and an executor that has another one exits with
``OTHER_VERSION`` instead of reporting ready. Those two things must never change; the messages may.
"""

import hashlib
import pickle
import signal
import socket
import struct
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args

from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.step_calls import StepCall
from queueops.store.records import Claim, ClaimId, StepAction, StepReply

OTHER_VERSION = 78
WATCHDOG = "queueops watchdog"  # in the command line of the process that the worker puts beside each executor
# It has an executor with one slot raise the abort inside its handler. Windows lacks it, and runs no worker.
INTERRUPT = getattr(signal, "SIGUSR2", signal.SIGINT)


def source_version() -> str:
    """A digest of the queueops that is on disk now. A version number would miss an install from git."""
    digest = hashlib.sha256()
    with suppress(OSError):  # an installer is at work this very moment
        for path in sorted(Path(__file__).parent.glob("**/[!.]*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


VERSION = source_version()  # of the code that this process has loaded


# From the worker


class Boot(NamedTuple):
    """How to become a copy of the worker's Django project. It is the first message."""

    settings: dict[str, Any]  # over those of DJANGO_SETTINGS_MODULE
    databases: dict[str, dict[str, Any]]  # as resolved, so that a test database stays the test database
    modules: list[str]
    slots: int = 1  # with one, sync handlers run on the main thread
    queues: tuple[str, ...] = ()


class Run(NamedTuple):
    rows: list[tuple[Any, ...]]  # plain tuples are several times cheaper to pickle than named ones
    start_by: float  # After this time on the monotonic clock, the worker takes back those that are prefetched.

    @classmethod
    def of(cls, claims: Iterable[Claim], start_by: float) -> "Run":
        return cls(list(map(tuple, claims)), start_by)

    @property
    def claims(self) -> list[Claim]:
        return list(map(Claim._make, self.rows))


class Withdraw(NamedTuple):
    """Do not start these prefetched jobs. It is too late for those that the answer leaves out."""

    claim_ids: list[ClaimId]


class Abort(NamedTuple):
    claim_id: ClaimId
    outcome: Outcome


class StepMarked(NamedTuple):
    number: int  # of the MarkStep that it answers
    reply: StepReply


class RollCall(NamedTuple):
    """Which attempts can still make progress? It is asked while a kill may be waiting for them."""


class Quit(NamedTuple):
    pass


# From the executor


class Ready(NamedTuple):
    pass


class CannotStart(NamedTuple):
    why: str


class Starting(NamedTuple):
    """These prefetched jobs have found free slots on arrival. Others are named by the job whose slot they take."""

    claim_ids: list[ClaimId]


class Withdrawn(NamedTuple):
    claim_ids: list[ClaimId]


class LoopBlocked(NamedTuple):
    """The event loop has not come round for about a second."""

    by: ClaimId | None  # It may have ended, and left a task behind.


class Moving(NamedTuple):
    """The answer to a ``RollCall``. None comes while a handler holds the GIL."""

    claim_ids: list[ClaimId]


class MoreTime(NamedTuple):
    """The answer to an ``Abort`` for a timeout that has not run out: the handler began late, or was held up."""

    claim_id: ClaimId
    seconds: float
    held_up: float


class Lingering(NamedTuple):
    """The handler has ended, but the attempt has not. This is its outcome if the executor has to be killed."""

    claim_id: ClaimId
    outcome: Outcome
    is_certain: bool = True  # If not, what it waits for may be another job's.
    wants_kill: bool = False  # Nothing is to be gained by waiting.


class Atomic(NamedTuple):
    """The job will complete itself, in its handler's transaction."""

    claim_id: ClaimId
    blocks_writers: bool


class MarkStep(NamedTuple):
    claim_id: ClaimId
    number: int
    action: StepAction
    step: str
    text: str | None
    kind: str | None
    has_check: bool
    call: StepCall | None  # None if it says nothing special, which spares pickling its class


class Logged(NamedTuple):
    claim_id: ClaimId
    line: str


class Progressed(NamedTuple):
    claim_id: ClaimId
    progress: dict[str, Any]


class Returned(NamedTuple):
    """The usual ending, which is far cheaper to pickle than an ``Outcome``."""

    claim_id: ClaimId
    result: str | None
    seconds: float
    successor: ClaimId | None  # the prefetched job that takes its slot

    @property
    def outcome(self) -> Outcome:
        return Outcome(Ending.RETURNED, self.result)


class Ended(NamedTuple):
    claim_id: ClaimId
    outcome: Outcome
    seconds: float
    outlived: bool  # by something that it started, which may still be doing the work of a step
    tracker_event: str | None  # JSON for an error tracker
    successor: ClaimId | None


FromWorker = Boot | Run | Withdraw | Abort | StepMarked | RollCall | Quit
AboutAttempt = Atomic | MoreTime | Lingering | MarkStep | Logged | Progressed | Returned | Ended
FromExecutor = Ready | CannotStart | Starting | Withdrawn | LoopBlocked | Moving | AboutAttempt
Message = FromWorker | FromExecutor

_TYPES = {kind.__name__: kind for kind in get_args(Message)}
_MARKER = b"qops"
_HEADER = struct.Struct("!4sI")  # the marker, and the length of what follows


def pack(message: Message) -> bytes:
    data = pickle.dumps((type(message).__name__, tuple(message)), pickle.HIGHEST_PROTOCOL)
    return _HEADER.pack(_MARKER, len(data)) + data


class Torn(Exception):
    """What was received is no message. Nothing after it can be trusted."""


class Writer:
    """For the many threads of an executor."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._lock = threading.Lock()

    def send(self, message: Message) -> None:
        data = pack(message)
        with self._lock:
            self._socket.sendall(data)


class Reader:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._buffer = bytearray()
        self._torn = False

    def read(self) -> list[Message]:
        """The messages that one ``recv`` completes. Raises ``EOFError`` once the other side has gone."""
        if self._torn:
            raise Torn
        try:
            received = self._socket.recv(100_000)
        except ConnectionError:
            received = b""
        if not received:
            raise EOFError
        data = self._buffer
        data += received
        messages = []
        start = 0
        while start + _HEADER.size <= len(data):
            marker, length = _HEADER.unpack_from(data, start)
            body = start + _HEADER.size
            if marker == _MARKER and body + length > len(data):  # The rest has yet to come.
                break
            message = _unpack(data[body : body + length]) if marker == _MARKER else None
            if message is None:
                self._torn = True
                break
            messages.append(message)
            start = body + length
        del data[:start]
        return messages


def _unpack(data: bytearray) -> Message | None:
    try:
        name, fields = pickle.loads(data)
        message: Message = _TYPES[name]._make(fields)
    except Exception:
        return None
    return message
