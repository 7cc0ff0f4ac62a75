"""Imported as a tasks module, it puts Python's wall clock ten minutes ahead of the database's."""

import time
from datetime import UTC, datetime

from django.utils import timezone

true_time = time.time
time.time = lambda: true_time() + 600
time.time_ns = lambda: int(time.time() * 1e9)
timezone.now = lambda: datetime.fromtimestamp(time.time(), UTC)
