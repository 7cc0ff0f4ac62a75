"""For visitors, apart from the dashboard: ``path("jobs/", include("queueops.status_urls"))``."""

from django.urls import path

from queueops.status import view

app_name = "queueops_status"
urlpatterns = [path("<str:public_id>/", view.status, name="job")]
