"""A project with neither a login page nor the admin."""

from django.urls import include, path

urlpatterns = [path("deep/down/", include("queueops.urls"))]
