"""The memory of the pretended world outside. It is kept in files, so that it outlives a killed process."""

from queueops.site import environment


def first_time(what: str) -> bool:
    """Lets a fault clear up, so that a requeue has something to show."""
    world = environment.home() / "demo-world"
    world.mkdir(parents=True, exist_ok=True)
    try:
        (world / what).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def has_happened(what: str) -> bool:
    return (environment.home() / "demo-world" / what).exists()
