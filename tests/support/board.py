"""How a test and its handlers talk without the database: handlers leave notes, and wait at gates."""

import json
import os
import time
from pathlib import Path

from tests.support.waiting import wait_until

_START = "\x1e"  # JSON escapes it


class Board:
    VARIABLE = "QUEUEOPS_TEST_BOARD"

    @property
    def directory(self):
        return Path(os.environ[self.VARIABLE])

    def note(self, topic, value=None):
        # One appending write, so notes never mix. A SIGKILL can cut it at a page's end, hence the mark at its start.
        with (self.directory / f"{topic}.notes").open("ab", buffering=0) as notes:
            notes.write(f"{_START}{json.dumps(value)}\n".encode())

    def notes(self, topic):
        path = self.directory / f"{topic}.notes"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line.rpartition(_START)[2]) for line in lines]

    def wait_for(self, topic, count=1):
        wait_until(lambda: len(self.notes(topic)) >= count)
        return self.notes(topic)

    def open(self, gate):
        (self.directory / f"{gate}.gate").touch()

    def is_open(self, gate):
        return (self.directory / f"{gate}.gate").exists()

    def wait_at(self, gate, sleep=time.sleep):
        while not self.is_open(gate):
            sleep(0.03)


board = Board()
