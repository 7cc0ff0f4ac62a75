"""The released versions of queueops, and running Python on a copy of the package other than this one."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Each version whose data users may have, oldest first, and its commit. A release adds one line.
RELEASES = {
    "0.1.0": "de0ec336a4bfb233b5c4e67f641bda13b163130c",
    "0.2.0": "1138a4f7e3ebd3d44d204b0f2ae097da7ffe84a1",
}


def export(commit, directory):
    """Write the package as it was at that commit into the directory, and return the directory."""
    archive = subprocess.run(["git", "archive", commit, "queueops", "templates"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise LookupError(
            f"Cannot read commit {commit} from {ROOT}: {archive.stderr.decode().strip()}. "
            "This needs a clone with its history; in a shallow one, run `git fetch --unshallow`."
        )
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return Path(directory)


def importing_from(directory):
    """The environment in which `queueops` comes from that directory, and `tests` from this checkout."""
    # Without the safe path, Python would look in the working directory first.
    return {"PYTHONPATH": os.pathsep.join([str(directory), str(ROOT)]), "PYTHONSAFEPATH": "1"}
