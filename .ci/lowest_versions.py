"""Print, as constraints for pip, the lowest version of each library that users may install with queueops."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
requirements = list(project["dependencies"])
for extra, more in project["optional-dependencies"].items():
    if extra not in ("docs", "lint", "test"):
        requirements += more

for requirement in requirements:
    found = re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", requirement)
    assert found, f"{requirement} has no lower bound"
    print(f"{found[1]}=={found[2]}")
