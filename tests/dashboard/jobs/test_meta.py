"""A job's meta is shown, masked and searched as its payload is."""

import json
import logging

import queueops
from queueops.rules.secrets.masks import MASKED
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import listed, text
from tests.support.shop.tasks import echo

SECRET = "hunter-two"
META = {"tenant": "<b>Émile</b>", "user": {"id": 4821, "token": SECRET}}


@queueops.task(name="spill_meta", takes_context=True, max_attempts=1)
def spill_meta(context):
    logging.getLogger("shop").warning("Running with %s", context.meta)
    raise ValueError(f"refused {context.meta['user']['token']}")


def test_it_is_shown_as_text_and_its_secrets_are_nowhere(operator, admin_client):
    job = spill_meta.using(meta=META).enqueue()
    (ran,) = run_jobs()
    assert SECRET not in ran.error + ran.logs.get().text
    for page in (operator.get(f"/queue/jobs/{job.id}/"), admin_client.get(f"/admin/queueops/job/{job.id}/change/")):
        assert "&lt;b&gt;Émile&lt;/b&gt;" in page.text
        assert SECRET not in page.text
        assert f"refused {MASKED}" in text(page)
    shown = cli("show", job.id).out
    assert (f'"token": "{MASKED}"' in shown, SECRET in shown) == (True, False)
    assert json.loads(cli("show", job.id, "--json").out)["meta"] == META


def test_a_job_without_any_has_no_card_for_it(operator):
    assert 'id="meta"' not in operator.get(f"/queue/jobs/{echo.enqueue().id}/").text
    assert 'id="meta"' in operator.get(f"/queue/jobs/{echo.using(meta=META).enqueue().id}/").text


def test_it_is_searched_but_for_its_secrets(database, operator):
    echo.using(meta={"tenant": "other"}).enqueue()
    job = echo.using(meta=META).enqueue(f"Bearer {SECRET}")
    for sought, found in {"émile": [job.id], "id=4821": [job.id], "hunter": [], "tenant=none": []}.items():
        assert listed(operator.get("/queue/jobs/", {"q": sought})) == found, sought


def test_a_second_using_adds_to_the_first(sqlite):
    assert echo.using(meta={"a": 1, "b": 1}).using(meta={"b": 2}).enqueue().meta == {"a": 1, "b": 2}
