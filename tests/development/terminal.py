"""A command in a terminal of its own, where Ctrl-C goes to its whole process group."""

import os
from contextlib import suppress

from tests.support.waiting import wait_until

IN_TERMINAL = (
    "import os, sys; tty = os.open(sys.argv[1], os.O_RDWR); [os.dup2(tty, n) for n in range(3)]; "
    "os.execv(sys.executable, [sys.executable, '-m', 'django', *sys.argv[2:]])"
)
CTRL_C = "\x03"


class Terminal:
    def __init__(self, workers, *words, **options):
        self._ours, self._theirs = os.openpty()
        os.set_blocking(self._ours, False)
        self._unread = ""
        self.process = workers.python("-c", IN_TERMINAL, os.ttyname(self._theirs), *words, **options)

    def type(self, text):
        os.write(self._ours, text.encode())

    def expect(self, text):
        """Wait for the text, and pass over it."""
        wait_until(lambda: text in self._read())
        self._unread = self._unread.partition(text)[2]

    def close(self):
        self._read()
        os.close(self._ours)
        os.close(self._theirs)

    def _read(self):
        with suppress(BlockingIOError), self.process.log.open("ab") as log:
            while True:
                log.write(new := os.read(self._ours, 4096))
                self._unread += new.decode(errors="replace")
        return self._unread
