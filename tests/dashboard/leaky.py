"""A handler that prints its password in every ordinary way, and into every kind of text."""

import base64
import html
import json
import logging
import pprint
import shlex
from urllib.parse import quote, urlencode

import queueops

OPAQUE = [
    lambda secret: secret.encode().hex(),
    lambda secret: base64.b64encode(secret.encode()).decode(),
    lambda secret: base64.urlsafe_b64encode(f"ann:{secret}".encode()).decode(),
    lambda secret: base64.b64encode(f"anna:{secret}!".encode()).decode(),
]
WAYS = [
    str,
    repr,
    ascii,
    json.dumps,
    html.escape,
    shlex.quote,
    quote,
    lambda secret: json.dumps({"p": secret}, ensure_ascii=False),
    lambda secret: repr(secret.encode()),
    lambda secret: repr(f"""'it' said "{secret}" """),
    lambda secret: repr(json.dumps({"p": secret}).encode()),
    lambda secret: json.dumps(repr([secret])),
    lambda secret: str(KeyError(repr(secret))),
    lambda secret: urlencode({"p": secret}),
    lambda secret: urlencode({"body": json.dumps(secret)}),
    lambda secret: pprint.pformat({"p": secret}, width=10_000),
    *OPAQUE,
]


@queueops.task(takes_context=True, max_attempts=1, max_running=5, max_running_by=lambda _, password, **__: password)
def sign_in(context, user, password, in_a_step=False):
    def refuse():
        raise ValueError(f"refused {password} " + " ".join(way(password) for way in WAYS))

    for way in WAYS:
        logging.getLogger("shop").warning("trying %s", way(password))
    context.progress(1, 2, f"signing in with {password!r}")
    context.once(f"look up {password[:80]}", lambda: {"found": repr(password)})
    try:
        context.once("sign in", refuse, retry_on=() if in_a_step else ValueError)
    except ValueError as error:
        raise ExceptionGroup(f"refused {password}", [error]) from error
