import json

from queueops.display.masking import MASKED, mask
from tests.dashboard.situations import PAGES, claimed, ended, failure, listed, settle, text
from tests.store.puppet import mark, save_output

SECRET = "hunter-two"


def test_secret_fields_are_masked_at_any_depth_and_in_any_spelling():
    value = {"user": "ann", "headers": [{"X-Api-Key": "k", "Accept": "*"}], "resetToken": {"a": 1}}
    assert mask(value) == {"user": "ann", "headers": [{"X-Api-Key": MASKED, "Accept": "*"}], "resetToken": MASKED}


def test_the_setting_replaces_the_list_of_words(settings):
    settings.QUEUEOPS = {"MASK": ["iban"]}
    assert mask({"IBAN": "x", "token": "y"}) == {"IBAN": MASKED, "token": "y"}


def test_no_page_shows_a_secret_even_where_an_error_or_a_log_quotes_it(operator):
    worker, claim = claimed(kwargs={"login": {"password": SECRET}}, max_attempts=1)
    save_output(claim, f"trying {SECRET}")
    mark(claim, "start", "log in")
    mark(claim, "finish", "log in", json.dumps({"token": "from-the-step"}))
    settle(worker, [failure(claim, ValueError(f"refused {SECRET}"))])
    done = ended("returned", {"token": "from-the-result"})
    large = ended("returned", kwargs={"password": SECRET, "value": "x" * 20_000})
    for path in (*PAGES, *(f"jobs/{job_id}/" for job_id in (claim.job_id, done.id, large.id))):
        page = operator.get(f"/queue/{path}").text
        assert SECRET not in page, path
        assert "from-the" not in page, path
    assert f"refused {MASKED}" in text(operator.get(f"/queue/jobs/{claim.job_id}/"))


def test_a_search_cannot_spell_a_secret_out(operator):
    job = ended("error", kwargs={"user": "annabel", "password": SECRET}, max_attempts=1)
    assert listed(operator.get("/queue/jobs/?q=annab")) == [job.id]
    assert listed(operator.get("/queue/jobs/?q=hunter")) == []
    assert "Nothing to do" in text(operator.get("/queue/bulk/?action=cancel&scope=matching&q=hunter"))
