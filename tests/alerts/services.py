"""Recorders that stand in for real services below Apprise. Each enforces its service's limits and keeps its incidents.

They replace the HTTP and SMTP clients, so nothing leaves the process.
"""

import email
import email.policy
import json
import re
import smtplib
from urllib.parse import urlsplit

import requests


class Service:
    def __init__(self):
        self.open = {}  # each incident's text, by its key
        self.pages = []  # the text of each thing that has woken somebody
        self.status = None  # of every answer, during an outage

    def install(self, patch):
        def request(session, method, url, data=None, params=None, **_):
            answer = requests.Response()
            answer.status_code = self.status or self.handle(urlsplit(url), json.loads(data), params or {})
            answer._content = self.ANSWER
            return answer

        patch(requests.Session, "request", request)

    def trigger(self, key, text):
        if key not in self.open:
            self.pages.append(text)
        self.open[key] = text

    ANSWER = b'{"requestId": "not-the-id-of-the-alert"}'


class PagerDuty(Service):
    url = "pagerduty://routing@apikey"

    def handle(self, address, event, params):
        assert address.netloc == "events.pagerduty.com"
        key = event.get("dedup_key") or f"random-{len(self.pages)}"
        if event["event_action"] == "resolve":
            self.open.pop(key, None)
        elif len(event["payload"]["summary"]) > 1024 or len(key) > 255:
            return 400
        else:
            self.trigger(key, event["payload"]["summary"])
        return 202


class Opsgenie(Service):
    url = "opsgenie://apikey/#ops"
    host = "api.opsgenie.com"

    def handle(self, address, alert, params):
        assert address.netloc == self.host
        if closing := re.search(r"/v2/alerts/([^/]+)/close$", address.path):
            if params["identifierType"] == "alias":
                self.open.pop(closing[1], None)
        elif len(alert["message"]) > 130 or len(alert["description"]) > 15_000 or len(alert.get("alias", "")) > 512:
            return 422
        else:
            self.trigger(alert.get("alias") or f"random-{len(self.pages)}", alert["description"])
        return 202


class Jira(Opsgenie):
    url = "jira://apikey"
    host = "api.atlassian.com"


class SplunkOnCall(Service):
    url = "splunk://routing@apikey?action=critical"

    def handle(self, address, alert, params):
        assert address.netloc == "alert.victorops.com"
        if len(alert["entity_display_name"]) > 60 or len(alert["state_message"]) > 400:
            return 400
        if alert["message_type"] == "RECOVERY":
            self.open.pop(alert["entity_id"], None)
        else:
            self.trigger(alert["entity_id"], alert["state_message"])
        return 200


class Slack(Service):
    url = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ?blocks=yes"
    ANSWER = b"ok"

    def handle(self, address, message, params):
        assert address.netloc == "hooks.slack.com"
        blocks = message.get("blocks") or message["attachments"][0]["blocks"]
        texts = {block["type"]: block["text"]["text"] for block in blocks if "text" in block}
        if len(texts["header"]) > 150 or len(texts["section"]) > 3000:
            return 400
        self.pages.append(texts["section"].replace("\\", ""))
        return 200


class Mail(Service):
    url = "mailto://127.0.0.1?from=queue@shop.example&to=ops@shop.example"

    def install(self, patch):
        service = self

        class Server:
            def __init__(self, *args, **options):
                pass

            def sendmail(self, sender, recipients, text):
                assert max(map(len, text.splitlines())) <= 998
                service.pages.append(
                    email.message_from_string(text, policy=email.policy.default).get_body().get_content()
                )
                return {}

            def quit(self):
                pass

        patch(smtplib, "SMTP", Server)


PAGERS = [PagerDuty, Opsgenie, Jira, SplunkOnCall]
