"""How subcommands answer: results on standard output, as text or JSON; progress and warnings on standard error."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import IntEnum
from typing import Any

from django.core.management.base import OutputWrapper
from tqdm import tqdm

from queueops.display.words import local
from queueops.fields import to_micros, utc
from queueops.store.upkeep.backup import Progress

# Jobs write much of what is printed, and an escape sequence in it could rewrite the operator's screen.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Exit(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    REFUSED = 4
    DATABASE = 5


class Console:
    def __init__(self, stdout: OutputWrapper, stderr: OutputWrapper, *, as_json: bool) -> None:
        self.stdout, self.stderr, self.as_json = stdout, stderr, as_json

    def say(self, text: str) -> None:
        self.stdout.write(printable(text))
        self.stdout.flush()

    def warn(self, text: str) -> None:
        self.stderr.write(printable(text), style_func=str)

    def result(self, data: object, *lines: str) -> None:
        if self.as_json:
            self.say(json.dumps(data, indent=2, default=lambda moment: utc(to_micros(moment)).isoformat()))
        elif lines:
            self.say("\n".join(lines))

    def bar(self, doing: str, total: int | None = None, **style: Any) -> "tqdm[Any]":
        """Shown only on a terminal, and only once the work has taken a second."""
        style = {"unit": " jobs", **style}
        return tqdm(desc=doing, total=total, disable=not self.stderr.isatty(), delay=1, leave=False, **style)

    @contextmanager
    def progress(self, doing: str) -> Iterator[Progress]:
        with self.bar(doing, bar_format="{l_bar}{bar}| {elapsed}") as bar:

            def report(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            yield report


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """Aligned columns; those that hold numbers go to the right."""
    rows = list(rows)
    numeric = [any(isinstance(value, int) for value in column) for column in zip(*rows, strict=True)]
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    ]


def commands(choices: Iterable[tuple[str, str]]) -> list[str]:
    """A table of subcommands to type next, each with what it does."""
    return table((f"queueops {command}", meaning) for command, meaning in choices)


def in_sections(sections: Mapping[str, Sequence[str]]) -> str:
    """Each title with its lines indented under it. One without lines is left out."""
    return "\n\n".join(
        f"{title}\n" + textwrap.indent("\n".join(body), "  ") for title, body in sections.items() if body
    )


def clock(moment: datetime) -> str:
    return f"{local(moment):%Y-%m-%d %H:%M:%S %Z}"


def _cell(value: object) -> str:
    return clock(value) if isinstance(value, datetime) else str(value).replace("\n", " ")


def printable(text: str) -> str:
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
