"""The program that sends one message. It needs neither Django nor the project, and is all that touches Apprise."""

import json
import logging
import os
import re
import sys
import threading
import warnings
from logging.handlers import BufferingHandler
from typing import Any
from urllib.parse import urlencode

ORDER = "QUEUEOPS_MESSAGE"  # the environment variable that says what to send, and where
FAILED = 3  # the exit code with which the last line of output says why
TIMED_OUT = 4

# The parameters with which the URL of a paging service names an incident.
_INCIDENT_PARAMETERS = ("dedup", "entity_id", "alias")
_UNREACHABLE = "the service could not be reached, or did not answer"


def _service(url: str) -> Any:
    """Apprise splits a text with several URLs, but a channel is one: its tries succeed or fail as a whole."""
    import apprise

    services = apprise.Apprise()
    return services[0] if services.add(url) and len(services) == 1 else None


def _quietly(url: str) -> Any:
    log = logging.getLogger("apprise")
    was_disabled, log.disabled = log.disabled, True  # It would quote the URL.
    try:
        with warnings.catch_warnings(action="ignore"):  # It imports the clients of all services, and some warn.
            return _service(url)
    except Exception:
        return None
    finally:
        log.disabled = was_disabled


def understands(url: str) -> bool:
    return _quietly(url) is not None


def keeps_incidents(url: str) -> bool:
    service = _quietly(url)
    return service is not None and _incident_parameter(service) is not None


def _incident_parameter(service: Any) -> str | None:
    """A paging service is one whose action can follow the message's type: a success resolves its incident."""
    arguments = service.template_args
    if "map" not in arguments.get("action", {}).get("values", ()):
        return None
    return next((name for name in _INCIDENT_PARAMETERS if name in arguments), None)


def send(url: str, title: str, body: str, good_news: bool, incident: str = "", *, seconds: float) -> str:
    """What went wrong, if anything did. That is in our own words, since Apprise's can quote the URL."""
    import apprise

    logging.getLogger("apprise").addHandler(log := BufferingHandler(1000))
    # Its own 4 s would give up on a slow service that then takes the message after all.
    apprise.URLBase.socket_connect_timeout = apprise.URLBase.socket_read_timeout = seconds
    if (service := _service(url)) is None:
        return "Apprise cannot use its URL"
    naming = _incident_parameter(service) if incident else None
    if naming == "alias" and good_news:
        return _close_by_alias(service, incident, body, seconds)

    parameters = {}
    if naming or "overflow=split" not in url:
        parameters["overflow"] = "truncate"  # Apprise knows each service's limits, but by default ignores them.
        body = _headlines_if_too_long(body, service.body_maxlen - len(title) - 2)
    if naming:
        parameters[naming] = incident
    if naming and good_news:
        parameters["action"] = "map"
    services = apprise.Apprise(f"{url}{'&' if '?' in url else '?'}{urlencode(parameters)}" if parameters else url)
    kind = apprise.NotifyType.SUCCESS if good_news else apprise.NotifyType.FAILURE
    if services.notify(title=title, body=body, notify_type=kind, body_format=apprise.NotifyFormat.TEXT):
        return ""
    said = " ".join(record.getMessage() for record in log.buffer)
    if status := re.search(r"error=([1-5]\d\d)\b", said):
        return f"the service answered with status {status[1]}"
    return _UNREACHABLE if "onnection" in said else "the service refused it"


def _headlines_if_too_long(body: str, room: int) -> str:
    """A cut would drop the last problems altogether. Each is a paragraph that begins with its headline."""
    paragraphs = body.split("\n\n")
    if len(body) <= room or len(paragraphs) == 1:
        return body
    return "\n".join(paragraph.partition("\n")[0] for paragraph in paragraphs)


def _close_by_alias(service: Any, alias: str, note: str, seconds: float) -> str:
    """For Opsgenie and Jira. Apprise closes only an alert whose id it has kept on this machine's disk."""
    import requests
    from apprise.plugins.jira import JIRA_API_LOOKUP, NotifyJira
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    addresses = JIRA_API_LOOKUP if service.service_name == NotifyJira.service_name else OPSGENIE_API_LOOKUP
    try:
        answer = requests.post(
            f"{addresses[service.region_name]}/{alias}/close",
            params={"identifierType": "alias"},
            data=json.dumps({"source": "queueops", "note": note}),
            headers={"Authorization": f"GenieKey {service.apikey}", "Content-Type": "application/json"},
            verify=service.verify_certificate,
            timeout=seconds,
        )
    except requests.RequestException:
        return _UNREACHABLE
    # 404: somebody has closed the alert already.
    return "" if answer.status_code in (200, 202, 404) else f"the service answered with status {answer.status_code}"


if __name__ == "__main__":
    order = json.loads(os.environ.pop(ORDER))
    # For when the worker is killed, and cannot end this process.
    time_limit = threading.Timer(order["seconds"], os._exit, [TIMED_OUT])
    time_limit.daemon = True
    time_limit.start()
    sys.path[:] = order.pop("path")
    error = send(**order)
    print(f"\n{error}", end="", flush=True)
    os._exit(FAILED if error else 0)  # A client may have left a thread behind.
