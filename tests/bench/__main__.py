"""Run a benchmark in a virtualenv of its own, with the peers installed: python3.12 -m tests.bench [NAME] [options]

NAME is compare (the default), backfill, corners, flow, ratios, scale, schedules, soak, turns, upgrade or workflows.
Each takes --help. The virtualenv is .venv-bench, or the directory that BENCH_VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
PEERS = [
    "celery[redis]==5.*",
    "dbos==3.9.*",
    "dj-queue==0.14.*",
    "django-ox==1.9.*",
    "django-tasks-db==0.13.*",
    "huey==3.5.*",
    "pgmq==1.*",
    "pgqueuer[asyncpg]==1.6.*",
    "procrastinate==3.10.*",
    "uvloop",
]

if sys.version_info < (3, 12):
    sys.exit("The peers need Python 3.12 or later.")
home = Path(os.environ.get("BENCH_VENV", ROOT / ".venv-bench"))
python = str(home / "bin" / "python")
wanted, installed = "\n".join([str(ROOT), *PEERS]), home / "installed"
if not installed.exists() or installed.read_text() != wanted:
    venv.create(home, with_pip=True, symlinks=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-e", f"{ROOT}[postgres]", "pytest", *PEERS], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "mysqlclient"])  # Without it, MariaDB is left out.
    installed.write_text(wanted)
words = sys.argv[1:]
names = (
    "backfill",
    "compare",
    "corners",
    "flow",
    "ratios",
    "scale",
    "schedules",
    "soak",
    "turns",
    "upgrade",
    "workflows",
)
name = words.pop(0) if words and words[0] in names else "compare"
os.chdir(ROOT)
os.execv(python, [python, "-m", f"tests.bench.{name}", *words])
