"""A user's app, which every release and this checkout both run. tasks.py uses only what the oldest release offers.

Only the processes that a test starts import it, executors included, and each checks here whose code it has.
"""

import os
from pathlib import Path

import queueops

VERSION = os.environ["QUEUEOPS_TEST_VERSION"]

assert Path(queueops.__file__).parents[1] == Path(os.environ["QUEUEOPS_TEST_CODE"]), (
    f"This process should run {VERSION}, but has imported {queueops.__file__}"
)
