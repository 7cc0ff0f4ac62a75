"""Include these anywhere: ``path("queue/", include("queueops.urls"))``."""

from django.urls import path

from queueops import metrics
from queueops.dashboard import (
    access,
    attention,
    audit,
    bulk,
    enqueue,
    failures,
    job,
    jobs,
    leases,
    overview,
    quarantine,
    queues,
    schedules,
    task,
    workers,
)

app_name = "queueops"
urlpatterns = [
    path("", overview.index, name="overview"),
    path("problems/acknowledge/", attention.acknowledge, name="acknowledge"),
    path("task/", task.show, name="task"),
    path("jobs/", jobs.index, name="jobs"),
    path("jobs/<int:job_id>/", job.show, name="job"),
    path("jobs/<int:job_id>/requeue/", job.requeue, name="requeue"),
    path("jobs/<int:job_id>/cancel/", job.cancel, name="cancel"),
    path("jobs/<int:job_id>/run-now/", job.run_now, name="run-now"),
    path("jobs/<int:job_id>/resolve/", quarantine.resolve, name="resolve"),
    path("jobs/<int:job_id>/correct/", quarantine.correct, name="correct"),
    path("bulk/", bulk.index, name="bulk"),
    path("bulk/<int:bulk_id>/", bulk.show, name="bulk-action"),
    path("bulk/<int:bulk_id>/stop/", bulk.stop, name="stop-bulk"),
    path("bulk/<int:bulk_id>/resume/", bulk.resume, name="resume-bulk"),
    path("enqueue/", enqueue.index, name="enqueue"),
    path("leases/", leases.index, name="leases"),
    path("quarantine/", quarantine.index, name="quarantine"),
    path("dead/", failures.dead, name="dead"),
    path("retrying/", failures.retrying, name="retrying"),
    path("workers/", workers.index, name="workers"),
    path("workers/stop/", workers.stop, name="stop-worker"),
    path("queues/", queues.index, name="queues"),
    path("queues/pause/", queues.pause, name="pause"),
    path("queues/resume/", queues.resume, name="resume"),
    path("schedules/", schedules.index, name="schedules"),
    path("schedules/run/", schedules.run, name="run-schedule"),
    path("schedules/forget/", schedules.forget, name="forget-schedule"),
    path("audit/", audit.index, name="audit"),
    path("metrics", metrics.view, name="metrics"),
    path("sign-in/", access.sign_in, name="sign-in"),
    path("sign-out/", access.sign_out, name="sign-out"),
]
