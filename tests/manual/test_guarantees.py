import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_every_test_that_the_guarantees_name_exists():
    named = set(re.findall(r"`(test_\w+)`", (TESTS.parent / "docs/guarantees.md").read_text()))
    defined = {name for path in TESTS.rglob("test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert named and named - defined == set()
