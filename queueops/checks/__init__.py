"""System checks. Importing a module registers its own."""

from queueops.checks import database, project, tasks

__all__ = ["database", "project", "tasks"]
