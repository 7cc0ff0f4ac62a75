"""A job's state and progress, for anybody who has its public id."""

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from queueops.models import Job
from queueops.queries.jobs import public


@login_not_required
@never_cache
@require_safe
def status(request: HttpRequest, public_id: str) -> JsonResponse:
    try:
        return JsonResponse(public.status(public_id))
    except Job.DoesNotExist:
        # By this body the bar tells a job that is gone from the 404 of a proxy.
        return JsonResponse({"state": None, "progress": None}, status=404)


for _alias in settings.DATABASES:  # On SQLite, ATOMIC_REQUESTS would have every poll take the write lock.
    status = transaction.non_atomic_requests(_alias)(status)
