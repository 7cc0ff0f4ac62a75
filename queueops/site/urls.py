from django.conf import settings
from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("login/", LoginView.as_view(template_name="queueops/login.html"), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("favicon.ico", RedirectView.as_view(url=f"{settings.STATIC_URL}queueops/icon.svg")),  # The admin names none.
    path("admin/", admin.site.urls),
    path("", include("queueops.urls")),
]
