from pathlib import Path

from django.apps import AppConfig

PACKAGE = Path(__file__).resolve().parent


class QueueopsConfig(AppConfig):
    name = "queueops"
    default_auto_field = "django.db.models.BigAutoField"
