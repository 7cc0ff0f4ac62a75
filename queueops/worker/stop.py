"""Whether the worker is stopping, and why."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stop:
    """Any thread may ask for the stop, and none can take it back."""

    def __init__(self) -> None:
        self.requested = False
        self._own_signals = 0
        self._relayed_signals = 0
        self.error: BaseException | None = None  # the first one; the worker exits with it

    @property
    def signals(self) -> int:
        """How many times the worker has been signalled to stop.

        A signal to the whole process group, such as Ctrl-C, comes both directly and by way of the reloader.
        """
        return max(self._own_signals, self._relayed_signals)

    def note_relayed_signal(self) -> None:
        self._relayed_signals += 1
        self.requested = True

    def request(self, error: BaseException | None = None) -> None:
        self.error = self.error or error
        self.requested = True

    def start_thread(self, name: str, work: Callable[[], object]) -> threading.Thread:
        """Run ``work`` on a new thread.

        A worker must not limp on without one of its threads, so an error that ends the thread stops the worker.
        """

        def run() -> None:
            try:
                work()
            except BaseException as error:
                self.request(error)

        thread = threading.Thread(target=run, name=f"queueops-{name}", daemon=True)
        thread.start()
        return thread

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Stop on SIGTERM and SIGINT. The handlers only take note, so a signal can never break into a commit."""

        def note(*_: object) -> None:
            self._own_signals += 1
            self.requested = True

        before = {}
        if threading.current_thread() is threading.main_thread():
            before[signal.SIGTERM] = signal.signal(signal.SIGTERM, note)
            before[signal.SIGINT] = signal.signal(signal.SIGINT, note)
            # The next two are set as Python has them at its start. A project's own choice could kill the worker as it
            # writes to a dead executor, or hide how an executor has died.
            before[signal.SIGPIPE] = signal.signal(signal.SIGPIPE, signal.SIG_IGN)
            before[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
