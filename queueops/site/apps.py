import os
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from django.apps import AppConfig
from django.db.models.signals import post_migrate

from queueops.site import environment
from queueops.site.groups import create_groups

if TYPE_CHECKING:
    from queueops.cli.console import Console


class SiteConfig(AppConfig):
    name = "queueops.site"
    label = "queueops_site"

    def ready(self) -> None:
        post_migrate.connect(create_groups)  # After Django's own receiver, which creates the permissions.
        # Now, and not when the tasks are imported: a worker hands its path to its executors before that.
        if environment.task_modules() and os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())

    def serve(self, options: Namespace, console: "Console") -> None:
        """`queueops serve` calls this, so that the command line need not import the site."""
        from queueops.site import serve_command  # It imports models, which cannot be done while apps are loading.

        serve_command.run(options, console)
