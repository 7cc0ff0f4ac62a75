"""A project with a page that shows the bars of some jobs."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpResponse
from django.template import RequestContext, Template
from django.urls import include, path

import queueops

PAGE = """{% load queueops %}<!doctype html>
<html lang="en"><title>Exports</title><main><h1>Your exports</h1>
{% for job in jobs %}<p>{% job_progress job label="Export" %}</p>{% endfor %}
</main></html>"""
NONCE = "only-for-this-test"


@login_not_required
def bars(request):
    jobs = [queueops.get_job(public_id) for public_id in request.GET.getlist("job")]
    scripts = "'self'"
    if "nonce" in request.GET:
        request.csp_nonce = NONCE
        scripts = f"'nonce-{NONCE}'"
    response = HttpResponse(Template(PAGE).render(RequestContext(request, {"jobs": jobs})))
    response["Content-Security-Policy"] = (
        f"default-src 'none'; script-src {scripts}; connect-src 'self'; require-trusted-types-for 'script'"
    )
    return response


urlpatterns = [path("bars/", bars), path("jobs/", include("queueops.status_urls"))]
