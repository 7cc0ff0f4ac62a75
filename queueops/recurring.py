"""Schedules that are stored by a call rather than declared on a task."""

from queueops.rules.requests import Request


def schedule(name: str, request: Request) -> None:
    raise NotImplementedError


def unschedule(name: str) -> None:
    raise NotImplementedError
