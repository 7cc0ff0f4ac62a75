"""The reference leaves nothing out."""

import dataclasses

import queueops
from queueops import testing
from queueops.conf import Config
from tests.support.workers import ROOT


def test_the_api_page_has_every_public_name():
    shown = (ROOT / "docs/api.md").read_text().splitlines()
    public = [f"::: {module.__name__}.{name}" for module in (queueops, testing) for name in module.__all__]
    assert [line for line in public if line not in shown] == []


def test_the_settings_page_has_every_key():
    page = (ROOT / "docs/settings.md").read_text()
    assert [field.name for field in dataclasses.fields(Config) if f"`{field.name.upper()}`" not in page] == []
