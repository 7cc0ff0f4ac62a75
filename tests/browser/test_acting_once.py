"""Every form acts once: when it is double-clicked, reloaded, sent again, or sent from a stale tab."""

import re
from dataclasses import dataclass, field
from itertools import cycle

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

import queueops
from queueops import urls
from queueops.models import Audit, BulkAction, BulkStatus, Event, Job, Schedule
from queueops.rules.schedules.cron import Cron
from queueops.store.operator import bulk_actions
from queueops.store.operator.orders import Action
from queueops.store.schedules import declared_schedules, schedule_rows
from tests.dashboard.batching import batch_with
from tests.dashboard.situations import failed, lost_inside
from tests.iterating.tasks import halfway
from tests.store.puppet import Puppet, ago
from tests.workflows.tasks import approve, suspended


@dataclass
class Form:
    """The first form on the page that posts to the route."""

    page: str
    typed: dict[str, str] = field(default_factory=dict)
    button: str = "button"
    refused_in: str = "#notice"  # or in the form itself, which then keeps what was typed
    each_tab_acts: bool = False  # nothing that the form shows can go stale


def requeue():
    failed(3)
    return Form("dead/")


def cancel():
    return Form(f"jobs/{failed()[0]}/")


def run_now():
    return Form(f"jobs/{failed(max_attempts=3)[0]}/")


def resolve():
    return Form(f"jobs/{lost_inside('charge').job_id}/", {"answer": "happened", "note": "in the ledger"})


def correct():
    job = queueops.requeue(lost_inside("charge").job_id, happened=True)
    return Form(f"jobs/{job.id}/", {"result": '"ch_1"', "note": "in the ledger"})


def mend():
    return Form(f"jobs/{failed()[0]}/mend/", {"note": "a typo"}, refused_in="#arguments")


def copy():
    return Form(f"jobs/{failed()[0]}/copy/", each_tab_acts=True)


def try_five():
    failed(5 + 1)
    return Form("bulk/?action=cancel&scope=matching&state=dead", button="[name=trial]", each_tab_acts=True)


def stop_bulk():
    ids = failed(2)
    record = bulk_actions.begin(bulk_actions.Plan(Action.REQUEUE, "ana", "", ago(-1), 2), ids, BulkStatus.IN_COMMAND)
    return Form(f"bulk/{record.pk}/")


def resume_bulk():
    form = stop_bulk()
    bulk_actions.stop(BulkAction.objects.get().pk, actor="ana")
    return form


def enqueue():
    return Form("enqueue/?task=echo", each_tab_acts=True)


def stop_worker():
    Puppet()
    return Form("workers/")


def pause():
    return Form("queues/", {"note": "deploy"})


def resume():
    queueops.pause("mail")
    queueops.pause("sms")
    return Form("queues/")


def pause_jobs():
    return Form("task/?name=echo", {"note": "deploy"})


def resume_jobs():
    queueops.pause(task="echo")
    queueops.pause(tenant="acme")
    return Form("queues/")


def run_schedule():
    declared_schedules.declare({"echo": Cron("@daily", "UTC"), "fail": Cron("@daily", "UTC")})
    Schedule.objects.update(next_at=ago(3600))
    return Form("schedules/")


def stored_schedules():
    for name in ("first", "second"):
        queueops.schedule(name, queueops.get_task("echo").prepare(), every=3600)
    return Form("schedules/", {"note": "deploy"})


def resume_schedule():
    stored_schedules()
    for name in ("first", "second"):
        schedule_rows.pause(name, stored=True)
    return Form("schedules/")


def edit_schedule():
    return Form("schedules/edit/?task=echo", {"name": "digest", "every": "3600"}, "[name=save]", "#schedule")


def acknowledge():
    lost_inside("charge")
    return Form("", {"note": "looking into it"})


def retry_batch():
    batch_with(dead=[KeyError("colour")])
    return Form("batches/")


def cancel_batch():
    return Form(f"batches/{batch_with(waiting=2).id}/")


def send():
    return Form(f"jobs/{suspended(approve).id}/", {"value": "true"})


def correct_value():
    job = suspended(approve)
    queueops.send(job.id, job.awaits, "wrong")
    Puppet().work("hopeless")
    return Form(f"jobs/{job.id}/", {"value": "true", "note": "a typo"})


def pause_job():
    return Form(f"jobs/{halfway().id}/", {"note": "peak hours"})


def resume_job():
    return Form(f"jobs/{queueops.pause(job=halfway().id).id}/")


FORMS = {
    "pause-job": pause_job,
    "resume-job": resume_job,
    "correct-value": correct_value,
    "retry-batch": retry_batch,
    "cancel-batch": cancel_batch,
    "send": send,
    "acknowledge": acknowledge,
    "requeue": requeue,
    "mend": mend,
    "copy": copy,
    "cancel": cancel,
    "run-now": run_now,
    "resolve": resolve,
    "correct": correct,
    "bulk": try_five,
    "stop-bulk": stop_bulk,
    "resume-bulk": resume_bulk,
    "enqueue": enqueue,
    "stop-worker": stop_worker,
    "pause": pause,
    "resume": resume,
    "pause-jobs": pause_jobs,
    "resume-jobs": resume_jobs,
    "run-schedule": run_schedule,
    "forget-schedule": run_schedule,
    "pause-schedule": stored_schedules,
    "resume-schedule": resume_schedule,
    "delete-schedule": stored_schedules,
    "edit-schedule": edit_schedule,
}
CHANGE_NO_QUEUE = {"sign-in", "sign-out", "metrics"}


def path_of(route):
    (pattern,) = (each.pattern for each in urls.urlpatterns if each.name == route)
    return re.sub("<int:.*?>", "1", str(pattern))


def test_every_route_that_takes_a_post_is_tried(admin_client):
    routes = {pattern.name for pattern in urls.urlpatterns} - CHANGE_NO_QUEUE
    taking = {route for route in routes if admin_client.post(f"/queue/{path_of(route)}").status_code != 405}
    assert taking == set(FORMS)


def record():
    turns = [len(history) for history in BulkAction.objects.values_list("history", flat=True)]
    return Audit.objects.count(), Event.objects.count(), turns


def filled_in(page, address, route, form):
    """The form's button. The page does not refresh itself, so it goes stale."""
    page.goto(address)
    page.evaluate("document.querySelector('#poll')?.remove()")
    found = page.locator(f"form[method=post][action$='/{path_of(route).rpartition('1/')[2]}']").first
    found.evaluate("form => form.closest('details')?.setAttribute('open', '')")
    for name, value in form.typed.items():
        if name == "answer":
            found.locator(f"[name=answer][value={value}]").check()
        else:
            found.locator(f"[name={name}]").fill(value)
    for box in found.locator("[type=checkbox][required]").all():
        box.check()
    return found.locator(form.button).first


def double_click(page, button, gap):
    """Two separate clicks on one spot, whatever is there by then."""
    button.hover()
    for wait in (gap, 0):
        page.mouse.down()
        page.mouse.up()
        page.wait_for_timeout(wait)


def answered(page):
    expect(page.locator("#notice .click-guard")).to_be_attached()
    expect(page.locator("form.htmx-request")).to_have_count(0)


@pytest.mark.slow
@pytest.mark.parametrize(("route", "gap"), list(zip(FORMS, cycle([300, 70, 150]))))
def test_a_form_acts_once(tab, route, gap):
    form, page, stale = FORMS[route](), tab.page, tab.page.context.new_page()
    stale_button = filled_in(stale, tab.root + form.page, route, form)
    button = filled_in(page, tab.root + form.page, route, form)
    before, sent = record(), []
    page.on("request", lambda request: request.method == "POST" and sent.append(request))
    double_click(page, button, gap)
    answered(page)
    after = record()
    assert after != before
    assert len({(request.url, request.post_data) for request in sent}) == 1

    page.reload()
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    again = page.request.post(sent[0].url, data=sent[0].post_data, headers=headers)
    assert ("5 jobs discarded" if route == "bulk" else "acted only once") in again.text()
    assert record() == after

    stale_button.click()
    if form.refused_in == "#notice":
        answered(stale)
    if form.each_tab_acts:
        assert Audit.objects.count() == after[0] + 1
        assert Event.objects.count() == after[1] + 1  # a second job on purpose, or the one dead letter that was left
    else:
        expect(stale.locator(f"{form.refused_in} .callout.bad")).to_be_visible()
        assert record() == after
    stale.close()


@pytest.mark.slow
@pytest.mark.parametrize("script", [True, False])
def test_a_double_click_does_not_hit_the_row_that_slides_under_the_pointer(tab, browser, script):
    *_, meant, _ = ids = failed(6)
    with browser.new_context(java_script_enabled=script, storage_state=tab.page.context.storage_state()) as context:
        page = context.new_page()
        page.set_viewport_size({"width": 1280, "height": 1400})
        page.goto(f"{tab.root}dead/")
        page.locator(f"#job-{meant}").get_by_role("button", name="Requeue").hover()
        if script:
            # The pointer's spot is tested in the instant of the swap, so that the machine's speed does not matter.
            page.evaluate(
                """() => addEventListener("click", ({x, y}) => addEventListener("htmx:afterSwap", () => {
                    window.hit = document.elementFromPoint(x, y).className;
                }), {once: true})"""
            )
        for wait in (300, 0):
            page.mouse.down()
            page.mouse.up()
            page.wait_for_timeout(wait)
        expect(page.locator("#notice")).to_contain_text(f"Requeued job {meant}")
        assert not script or page.evaluate("hit") == "click-guard"
    assert set(Job.objects.filter(state="dead").values_list("id", flat=True)) == set(ids) - {meant}


@pytest.mark.slow
def test_a_form_whose_answer_was_lost_is_a_repeat_even_after_a_refresh(tab):
    page = tab.open(run_schedule().page)
    page.get_by_text("Run now…").first.click()
    page.route("**/run/", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_role("button", name="Enqueue it").click()
    expect(page.locator("#notice")).to_contain_text("cannot be reached")
    tab.poll()
    page.get_by_role("button", name="Enqueue it").click()
    expect(page.locator("#notice")).to_contain_text("acted only once")
    assert Job.objects.count() == 1
    tab.errors.clear()  # The browser reports the failed request.


@pytest.mark.slow
def test_a_note_that_is_on_record_is_not_called_unsent(tab):
    page = tab.open(f"jobs/{failed()[0]}/")
    page.get_by_label("Note").fill("the provider is back")
    page.route("**/requeue/", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_role("button", name="Requeue").click()
    expect(page.locator("#notice")).to_contain_text("cannot be reached")
    tab.poll()
    expect(page.locator("#timeline")).to_contain_text("the provider is back")
    expect(page.locator("#overtaken")).to_be_hidden()
    tab.errors.clear()  # The browser reports the failed request.


@pytest.mark.slow
@pytest.mark.parametrize("debug", [False, True])
def test_what_was_typed_outlasts_an_expired_login(tab, settings, debug):
    settings.DEBUG = debug
    page = tab.open("queues/")
    page.get_by_text("Pause…").first.click()
    page.get_by_label("Reason").first.fill("the provider is down")
    Session.objects.all().delete()
    expect(page.locator("#banner")).to_contain_text("You are logged out")
    page.evaluate("document.querySelector('#poll').remove()")
    with page.expect_response("**/pause/"):
        page.get_by_role("button", name="Pause this queue").click()
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Log in, in a new tab").click()
    opened.value.get_by_label("Username").fill("olga")
    opened.value.get_by_label("Password").fill("pass")
    opened.value.get_by_role("button", name="Log in").click()
    expect(opened.value.get_by_role("heading", name="Queues")).to_be_visible()
    opened.value.close()
    page.get_by_text("Pause…").first.click()
    page.get_by_role("button", name="Pause this queue").click()
    expect(page.locator("#notice")).to_contain_text("Send the form again")
    page.get_by_role("button", name="Pause this queue").click()
    expect(page.get_by_text("Paused by olga")).to_contain_text("the provider is down")
    tab.errors.clear()  # The browser reports the refused request.


@pytest.mark.slow
@pytest.mark.parametrize("route", ["pause", "acknowledge"])
def test_a_note_outlasts_its_form_on_any_page(tab, route):
    form, colleague = FORMS[route](), tab.page.context.new_page()
    their_button = filled_in(colleague, tab.root + form.page, route, form)
    page = tab.open(form.page)
    expect(page.locator("#overtaken")).to_be_hidden()
    page.get_by_text(f"{route.capitalize()}…").first.click()
    page.locator("[name=note]:visible").fill("my own")
    their_button.click()
    answered(colleague)
    colleague.close()
    tab.poll()
    page.keyboard.type(" reason")
    tab.poll()
    expect(page.get_by_label("What you had written")).to_have_value("my own reason")
    expect(page.get_by_text("your note was not sent")).to_be_in_viewport()


def test_a_note_outlasts_a_row_that_has_left_the_page(tab):
    failed()
    job_id = lost_inside("charge").job_id
    page = tab.open()
    page.locator(".problem", has_text="quarantine").get_by_text("Acknowledge…").first.click()
    page.locator("[name=note]:visible").fill("catching up")
    queueops.cancel(job_id)
    tab.poll()
    tab.poll()
    expect(page.get_by_label("What you had written")).to_have_value("catching up")


@pytest.mark.slow
def test_back_and_the_button_again_enqueues_only_what_was_changed(tab):
    page = tab.open("enqueue/?task=echo")
    page.get_by_label("Arguments").fill('{"value": 1}')
    for priority, jobs, repeat in [("", 1, False), ("", 1, True), ("5", 2, False)]:
        expect(page.get_by_label("Arguments")).to_have_value('{"value": 1}')
        page.get_by_label("Priority").fill(priority)
        page.get_by_role("button", name="Enqueue").click()
        page.wait_for_url(re.compile(r"/jobs/\d+/$"))
        assert (Job.objects.count(), "acted only once" in page.inner_text("#notice")) == (jobs, repeat)
        page.go_back()


@pytest.mark.slow
def test_after_back_and_a_reload_the_enqueue_form_is_a_new_one(tab):
    page = tab.open("enqueue/?task=echo")
    for jobs in (1, 2):
        page.get_by_label("Arguments").fill('{"value": 1}')
        page.get_by_role("button", name="Enqueue").click()
        page.wait_for_url(re.compile(r"/jobs/\d+/$"))
        assert Job.objects.count() == jobs
        page.go_back()
        page.reload()
