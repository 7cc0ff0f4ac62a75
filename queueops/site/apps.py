import os
import sys

from django.apps import AppConfig

from queueops.site import environment


class SiteConfig(AppConfig):
    name = "queueops.site"
    label = "queueops_site"

    def ready(self) -> None:
        # Now, and not when the tasks are imported: a worker hands its path to its executors before that.
        if environment.task_modules() and os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())
