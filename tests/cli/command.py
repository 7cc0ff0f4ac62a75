"""Run `manage.py queueops ...` in this process, through the same parser and error handling as a shell would."""

import contextlib
import io
import json
from dataclasses import dataclass
from unittest import mock

from queueops.management.commands.queueops import Command


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*words, stdin=b"", code=0):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("sys.stdin", None if stdin is None else io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        try:
            Command().run_from_argv(["manage.py", "queueops", *map(str, words)])
        except SystemExit as exit:
            status = exit.code
    assert status == code, out.getvalue() + err.getvalue()
    return Done(status, out.getvalue(), err.getvalue())
