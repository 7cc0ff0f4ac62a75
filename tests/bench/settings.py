"""The project that one trial runs in. The trial's description comes in the environment."""

import json
import os

TRIAL = json.loads(os.environ["BENCH_TRIAL"])
_APP, _BACKEND, _OPTIONS = {
    "queueops": ("queueops", None, None),
    "queueops-workload": ("queueops", None, None),
    "celery-on-queueops": ("queueops", None, None),
    "django-tasks-db": ("django_tasks_db", "django_tasks_db.DatabaseBackend", {}),
    "django-ox": ("django_ox", "django_ox.backend.OxBackend", {}),
    "dj-queue": (
        "dj_queue",
        "dj_queue.backend.DjQueueBackend",
        {"workers": [{"queues": "*", "threads": 8, "prefetch_multiplier": 8, "polling_interval": 0.01}]},
    ),
}.get(TRIAL["contender"], (None, None, None))

SECRET_KEY = "bench"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_htmx", *filter(None, [_APP])]
DATABASES = {"default": {**TRIAL["database"], "CONN_MAX_AGE": TRIAL.get("conn_max_age", 600)}}
if "sqlite" in TRIAL["database"]["ENGINE"]:
    DATABASES["default"]["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
    }
if _BACKEND:
    TASKS = {"default": {"BACKEND": _BACKEND, "QUEUES": [], "OPTIONS": _OPTIONS}}
    LOGGING = {"version": 1, "loggers": {name: {"level": "ERROR"} for name in (_APP, "django.tasks")}}
QUEUEOPS = TRIAL.get("settings", {})
