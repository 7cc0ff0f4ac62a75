"""A search as it is written in a URL, on the dashboard and in the admin alike."""

import re
from datetime import timedelta
from typing import Any

from django import forms

from queueops.display import masking
from queueops.queries.keyset import Position
from queueops.queries.search import Cursor, Search
from queueops.rules.states import Reason, State
from queueops.store import db


class MomentField(forms.DateTimeField):
    default_error_messages = {"invalid": "Enter a time such as 2030-01-31 03:00, or an age such as 15m, 2h or 7d."}

    def to_python(self, value: Any) -> Any:
        if age := re.fullmatch(r"\s*(\d{1,4}) ?([smhd])\s*", value or ""):
            seconds = int(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[age[2]]
            return db.now() - timedelta(seconds=seconds)
        return super().to_python(value)


class CursorField(forms.Field):
    def to_python(self, value: Any) -> Cursor | None:
        if not value:
            return None
        places = [re.fullmatch(rf"({'|'.join(State)})\.(\d{{1,18}})\.(\d{{1,18}})", part) for part in value.split("-")]
        if not all(places):
            raise forms.ValidationError("This link is damaged; go back to the newest jobs.")
        return {State(place[1]): Position(int(place[2]), int(place[3])) for place in places if place}


def cursor_text(cursor: Cursor) -> str:
    return "-".join(f"{state}.{place.changed_at}.{place.id}" for state, place in cursor.items() if place)


class Filter(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=255)
    state = forms.ChoiceField(required=False, choices=[(state, state) for state in State])
    queue = forms.CharField(required=False, max_length=100, strip=False)
    task = forms.CharField(required=False, max_length=255, strip=False)
    worker = forms.CharField(required=False, max_length=100)
    since = MomentField(label="From", required=False)
    until = MomentField(label="To", required=False)
    reason = forms.ChoiceField(required=False, choices=[(reason, reason) for reason in Reason])
    cause = forms.RegexField(r"^([0-9a-f]{16}|any)\Z", required=False)
    after = CursorField(label="Page", required=False)


def search_of(values: dict[str, Any], among: tuple[State, ...] = tuple(State)) -> Search:
    """From the values of a ``Filter``."""
    states = tuple(state for state in among if values["state"] in ("", state))
    filters = {name: values[name] for name in Filter.base_fields if name not in ("state", "after")}
    return Search(states, masking.is_visible, **filters)
