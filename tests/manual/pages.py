"""Read the code blocks of a page, and put into a project those that name a file."""

import re
from typing import NamedTuple

from tests.support.workers import ROOT


class Block(NamedTuple):
    language: str
    code: str


def blocks(page):
    return blocks_of((ROOT / page).read_text())


def blocks_of(text):
    return [Block(*found) for found in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)]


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
