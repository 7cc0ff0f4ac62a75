"""A search as it is written in a URL, on the dashboard and in the admin alike."""

import re
from datetime import datetime, time, timedelta
from typing import Any

from django import forms
from django.http import QueryDict

from queueops.display.jobs.visibility import is_visible
from queueops.queries.jobs.keyset import Position
from queueops.queries.jobs.long_search import Progress
from queueops.queries.jobs.search import Cursor, Search
from queueops.rules.states import Reason, State
from queueops.store import db

STATES = tuple(state.value for state in State)
_AGE = re.compile(r"\s*(\d{1,4}) ?([smhd])\s*")
_DAMAGED = "This link is damaged; go back to the newest jobs."


class MomentField(forms.DateTimeField):
    default_error_messages = {"invalid": "Enter a time such as 2030-01-31 03:00, or an age such as 15m, 2h or 7d."}

    def to_python(self, value: Any) -> Any:
        if age := _AGE.fullmatch(value or ""):
            seconds = int(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[age[2]]
            return db.now() - timedelta(seconds=seconds)
        return super().to_python(value)


class EndField(MomentField):
    """Takes in the whole of the day, minute or second that it names."""

    def to_python(self, value: Any) -> Any:
        moment = super().to_python(value)
        if moment is None or moment.microsecond or _AGE.fullmatch(value):
            return moment
        if clock := re.search(r"\d:\d\d(:\d\d)?", value):
            return moment.replace(second=moment.second if clock[1] else 59, microsecond=999_999)
        return datetime.combine(moment, time.max, moment.tzinfo) if moment.time() == time.min else moment


class CursorField(forms.Field):
    def to_python(self, value: Any) -> Cursor | None:
        if not value:
            return None
        places = [re.fullmatch(rf"({'|'.join(State)})\.(\d{{1,18}})\.(\d{{1,18}})", part) for part in value.split("-")]
        if not all(places):
            raise forms.ValidationError(_DAMAGED)
        return {State(place[1]): Position(int(place[2]), int(place[3])) for place in places if place}


def cursor_text(cursor: Cursor) -> str:
    return "-".join(f"{state}.{place.changed_at}.{place.id}" for state, place in cursor.items() if place)


class Filter(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=255)
    state = forms.ChoiceField(required=False, choices=[(state, state) for state in STATES])
    queue = forms.CharField(required=False, max_length=100, strip=False)
    task = forms.CharField(required=False, max_length=255, strip=False)
    tenant = forms.CharField(required=False, max_length=255, strip=False)
    worker = forms.CharField(required=False, max_length=100)
    since = MomentField(label="From", required=False)
    until = EndField(label="To", required=False)
    reason = forms.ChoiceField(required=False, choices=[(reason, reason) for reason in Reason])
    cause = forms.RegexField(r"^(g[0-9a-f]{16}|[0-9a-f]{16}(-[0-9a-f]{16}){0,199}|any)\Z", required=False)
    after = CursorField(label="Page", required=False)

    def clean_until(self) -> Any:
        since, until = self.cleaned_data.get("since"), self.cleaned_data["until"]
        if since and until and until < since:
            raise forms.ValidationError("It is earlier than From, so no job can match.")
        return until


class ProgressForm(forms.Form):
    """How far a list has come. It only says where to look: each job that it names is checked against the filters."""

    after = CursorField(label="Page", required=False)
    found = forms.RegexField(r"^\d{1,18}(-\d{1,18}){0,99}\Z", required=False, error_messages={"invalid": _DAMAGED})
    looked = forms.IntegerField(required=False, min_value=0, max_value=10**15)
    began = forms.IntegerField(required=False, min_value=0, max_value=10**16)
    finished = forms.BooleanField(required=False)

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if self.errors or not any(values.values()):
            return {"progress": None}
        ids = list(map(int, values["found"].split("-"))) if values["found"] else []
        numbers = (values[name] or 0 for name in ("looked", "began"))
        return {"progress": Progress({} if values["finished"] else values["after"], ids, *numbers)}


def place_query(progress: Progress) -> dict[str, str]:
    """What ``ProgressForm`` reads."""
    values = {
        "after": cursor_text(progress.rest or {}),
        "found": "-".join(map(str, progress.ids)),
        "looked": progress.looked,
        "began": progress.began,
        "finished": int(progress.finished),
    }
    return {name: str(value) for name, value in values.items() if value}


def filters_in(query: QueryDict) -> dict[str, str]:
    """The filters that a URL sets, without its place in the list."""
    return {name: text for name in Filter.base_fields if name != "after" and (text := query.get(name))}


def search_of(values: dict[str, Any], among: tuple[State, ...] = tuple(State)) -> Search:
    """From the values of a ``Filter``."""
    states = tuple(state for state in among if values["state"] in ("", state))
    filters = {name: values[name] for name in Filter.base_fields if name not in ("state", "after")}
    return Search(states, is_visible, **filters)
