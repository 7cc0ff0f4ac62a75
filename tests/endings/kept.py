"""Only workers import this. In the tests' own process, it would change what every `queueops prune` does."""

import queueops


@queueops.task(name="kept.briefly", keep=60)
def briefly():
    pass


@queueops.task(name="kept.for_ever", keep=None)
def for_ever():
    pass
