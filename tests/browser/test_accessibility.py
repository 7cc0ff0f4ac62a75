import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.dashboard.situations import busy_shop
from tests.workflows.tasks import approve, halve_all, suspended

SIDEWAYS = "document.documentElement.scrollWidth > innerWidth"


@pytest.mark.slow
def test_every_page_passes_axe_and_fits_a_phone(tab):
    workflows = [suspended(approve), suspended(halve_all, [2, 4])]
    shop = busy_shop("a-long-name-" * 5)
    jobs = [f"jobs/{job_id}/" for job_id in (shop.uncertain, shop.dead, *(job.id for job in workflows))]
    paths = [path for path in shop.pages if not path.removeprefix("jobs/")[:1].isdigit()]
    paths += [*jobs, "enqueue/", "schedules/edit/?cron=*/45 * * * *", "bulk/?action=requeue&scope=matching", "sign-in/"]
    axe, problems = Axe(), []
    for path in paths:
        page = tab.open(path)
        page.set_viewport_size({"width": 1280, "height": 800})
        for scheme in ("light", "dark") if path in ("", "jobs/", jobs[0], jobs[-1]) else ("light",):
            page.emulate_media(color_scheme=scheme)
            for violation in axe.run(page).response["violations"]:
                if violation["impact"] in ("serious", "critical"):
                    problems.append((path, scheme, violation["id"], violation["nodes"][0]["html"]))
        page.set_viewport_size({"width": 360, "height": 700})
        if page.evaluate(SIDEWAYS):
            problems.append((path, "scrolls sideways"))
    assert problems == []
