"""Find the project's modules that declare tasks but that a worker never imports, by reading their source."""

import ast
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from django.apps import apps
from django.conf import settings

from queueops.registry import discovery

# A worker imports a task of django.tasks when it meets a job of it. For these options that is too late.
_NEEDED_BEFORE_A_JOB = {"cron", "every", "isolate"}


def unimported_task_modules() -> list[str]:
    """Call it once the URLs and the task modules have been imported."""
    sources = {name: path for package, directory in _own_packages() for name, path in _sources(package, directory)}
    return sorted(
        name
        for name, path in sources.items()
        if name not in sys.modules and not discovery.is_excluded(name) and _declares_tasks(path)
    )


def _own_packages() -> Iterator[tuple[str, Path]]:
    """The apps and the package of the settings. Installed libraries are left out: they would take long to read."""
    packages = [(app.name, Path(app.path)) for app in apps.get_app_configs()]
    project = (settings.SETTINGS_MODULE or "").partition(".settings")[0]
    packages += [(project, Path(path)) for path in getattr(sys.modules.get(project), "__path__", ())]
    for name, path in packages:
        is_library = "site-packages" in path.parts or "dist-packages" in path.parts
        if not is_library and name.partition(".")[0] not in ("django", "queueops"):
            yield name, path


def _sources(package: str, root: Path) -> Iterator[tuple[str, Path]]:
    for directory, children, files in os.walk(root):
        path = Path(directory)
        modules = [name.removesuffix(".py") for name in files if name.endswith(".py")]
        # Below a directory with no Python in it lie templates, uploads or node_modules.
        holds_code = modules or path == root
        children[:] = filter(discovery.may_declare_tasks, children) if holds_code else ()
        for module in filter(discovery.may_declare_tasks, modules):
            name = ".".join([package, *path.relative_to(root).parts, module]).removesuffix(".__init__")
            yield name, path / f"{module}.py"


def _declares_tasks(path: Path) -> bool:
    try:
        source = path.read_bytes()
        if not any(package in source for package in (b"queueops", b"django.tasks", b"django_tasks")):
            return False
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError):
        return False
    ours, djangos = _spellings_of_task(tree, "queueops"), _spellings_of_task(tree, "django.tasks", "django_tasks")
    for function, keywords in _called_at_import(tree):
        spelling = ast.unparse(function)
        if spelling in ours or (spelling in djangos and keywords & _NEEDED_BEFORE_A_JOB):
            return True
    return False


def _spellings_of_task(tree: ast.AST, *packages: str) -> set[str]:
    spellings = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            spellings |= {f"{each.asname or each.name}.task" for each in node.names if each.name in packages}
        elif isinstance(node, ast.ImportFrom) and node.module in packages:
            spellings |= {each.asname or "task" for each in node.names if each.name in ("task", "*")}
    return spellings


def _called_at_import(node: ast.AST) -> Iterator[tuple[ast.expr, set[str | None]]]:
    """Each function, with the keywords of its call."""
    if isinstance(node, ast.Call):
        yield node.func, {keyword.arg for keyword in node.keywords}
    decorators = getattr(node, "decorator_list", [])
    yield from ((decorator, set()) for decorator in decorators)
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    for child in decorators if is_function else ast.iter_child_nodes(node):
        yield from _called_at_import(child)
