"""The Django admin. It only reads, apart from the requeue action, which goes through the store."""

from django.contrib import admin

from queueops.admin.batches import BatchAdmin
from queueops.admin.events import EventAdmin
from queueops.admin.jobs import JobAdmin
from queueops.admin.workers import WorkerAdmin
from queueops.models import Batch, Event, Job, Worker

admin.site.register(Job, JobAdmin)
admin.site.register(Batch, BatchAdmin)
admin.site.register(Event, EventAdmin)
admin.site.register(Worker, WorkerAdmin)
