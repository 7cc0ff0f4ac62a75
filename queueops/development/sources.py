"""The files whose change restarts a worker: those that `runserver` watches, and the rest of the project's code."""

import importlib.util
import os
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from django.utils import autoreload

from queueops import registry


class Sources(autoreload.StatReloader):
    """This process never sees what a handler imports as it runs, or a module that is added later, hence the search."""

    def __init__(self) -> None:
        super().__init__()
        with suppress(Exception):  # The worker will say what is wrong.
            registry.import_failures()
        autoreload.autoreload_started.send(sender=self)  # Django adds templates and translations; a project, its own.
        loaded = {file.parent for file in autoreload.iter_all_python_module_files()}
        self._directories = set(filter(_is_the_projects, {*loaded, *autoreload.sys_path_directories()}))
        self._seen = dict(self.snapshot_files())

    def watched_files(self, include_globs: bool = True) -> Iterator[Path]:
        yield from self._python_files()
        for file in super().watched_files(include_globs):
            if file.suffix == ".py" or not (_is_scratch(file.name) or file.is_dir()):
                yield file

    def changed(self) -> Path | None:
        """One of the files that have been saved, added or removed since the last call."""
        before, self._seen = self._seen, dict(self.snapshot_files())
        files = sorted({file for file, _ in before.items() ^ self._seen.items()})
        for file in files:
            if file.suffix == ".py":  # Python would take two saves in one second for one, if their sizes are equal.
                with suppress(OSError):
                    os.unlink(importlib.util.cache_from_source(str(file)))
        return files[0] if files else None

    def _python_files(self) -> Iterator[Path]:
        """A directory with no Python in it, such as one of uploads, is not searched further."""
        pending, searched = list(self._directories), set(self._directories)
        while pending:
            directory = pending.pop()
            _, folders, names = next(os.walk(directory), ("", [], []))
            files = [directory / name for name in names if name.endswith(".py") and not _is_scratch(name)]
            if files or directory in self._directories:
                yield from files
                inside = {(directory / name).resolve() for name in folders if _may_be_a_package(name)} - searched
                searched |= inside
                pending += inside


def _is_the_projects(directory: Path) -> bool:
    library = Path(sysconfig.get_path("stdlib")).resolve()
    return not (directory.is_relative_to(library) or {"site-packages", "dist-packages"} & set(directory.parts))


def _may_be_a_package(name: str) -> bool:
    return name.isidentifier() and name not in ("__pycache__", "node_modules")


def _is_scratch(name: str) -> bool:
    """An editor's lock, swap or backup file."""
    return name.startswith((".", "#")) or name.endswith("~")
