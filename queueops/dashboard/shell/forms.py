"""Read what an operator typed, or say what is wrong with it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django import forms
from django.conf import settings
from django.utils import timezone, translation

from queueops.rules.text import NOTE_LIMIT

MAX_ID = 2**63 - 1


class Refusal(Exception):
    """The request cannot be carried out. The message is for the operator."""


class NoteForm(forms.Form):
    note = forms.CharField(required=False, max_length=NOTE_LIMIT, help_text="Why? It goes on the record.")


class SeenForm(NoteForm):
    """``seen`` says what the page showed, so that the store can refuse a form that is stale."""

    seen = forms.IntegerField(required=False, min_value=0, max_value=MAX_ID)


class JSONField(forms.CharField):
    """Optional. Unlike Django's own, it says where the mistake is and keeps ``{}`` and ``""`` apart from nothing."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, **options)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return json.loads(text) if text else None
        except (ValueError, RecursionError) as error:
            raise forms.ValidationError(f'This is not JSON ({error}). Text needs quotes, as in "ch_1".') from None


def cleaned(form: forms.Form) -> dict[str, Any]:
    """The form's values, or a refusal that names each field that is wrong."""
    if form.is_valid():
        return form.cleaned_data
    raise Refusal(" ".join(f"{form[name].label}: {errors[0]}" for name, errors in form.errors.items()))


def refuse_a_blank_reason(typed: Mapping[str, Any]) -> None:
    """A browser takes spaces for an answer to a required field."""
    if "note" in typed and not typed["note"].strip():
        raise Refusal("Give a reason for the pause. Whoever looks next will read it.")


@contextmanager
def default_locale() -> Iterator[None]:
    """For making a job's request: middleware must not take the operator's language and time zone for the job's."""
    with translation.override(settings.LANGUAGE_CODE), timezone.override(None):
        yield
