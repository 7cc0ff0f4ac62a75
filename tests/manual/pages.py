"""Read the code blocks of a page, run one, or put into a project those that name a file."""

import re
from datetime import timedelta
from typing import NamedTuple

from django.utils import timezone

import queueops
from queueops.models import Job
from tests.support.workers import ROOT


class Block(NamedTuple):
    language: str
    code: str


def blocks(page):
    return blocks_of((ROOT / page).read_text())


def blocks_of(text):
    return [Block(*found) for found in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)]


def example(page, holding):
    """The code of the page's one block that holds this text."""
    (code,) = [block.code for block in blocks(f"docs/{page}") if holding in block.code]
    return code


def run_example(page, holding, **names):
    """``names`` are what the example takes for granted. Returns them, with those that it has defined."""
    names |= {"__name__": "manual", "queueops": queueops, "timedelta": timedelta, "timezone": timezone, "Job": Job}
    exec(example(page, holding), names)
    return names


def write(block, project):
    """Returns whether the block names a file, in a comment on its first line."""
    heading, _, code = block.code.partition("\n")
    named = re.fullmatch(r"(?:#|//|<!--) ([\w/]+\.(?:py|js|html))(: add at the end)?(?: -->)?", heading)
    if not named:
        return False
    path = project / named[1]
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.read_text() if path.exists() else ""
    if block.language == "diff":
        old, new = (line[1:] for line in code.splitlines())
        assert old in before
        path.write_text(before.replace(old, new))
    else:
        path.write_text(f"{before}\n\n{code}" if named[2] else code)
    return True
