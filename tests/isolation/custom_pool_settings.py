"""A project whose pool makes its connections with a class of its own, as one that fetches passwords does."""

import os

import psycopg

from tests.support import settings
from tests.support.board import board
from tests.support.settings import *  # noqa: F403


class NotingConnection(psycopg.Connection):
    @classmethod
    def connect(cls, *args, **kwargs):
        if os.getpid() != os.getsid(0):  # Each test worker leads a session.
            board.note("connected in an executor")
        return super().connect(*args, **kwargs)


settings.DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 1, "connection_class": NotingConnection}}
