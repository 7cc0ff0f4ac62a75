from django.urls import include, path

from tests.support.urls import urlpatterns as usual

urlpatterns = [*usual, path("accounts/", include("django.contrib.auth.urls"))]
