"""Only ``cli/enqueue.py`` still imports this. Delete it once that imports ``queueops.display.words``."""

from queueops.display.words import counted

__all__ = ["counted"]
