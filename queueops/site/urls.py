from django.conf import settings
from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView, PasswordChangeDoneView, PasswordChangeView
from django.urls import include, path
from django.views.generic import RedirectView

from queueops.dashboard.shell.logins import throttled

_PASSWORD = "queueops/password.html"

urlpatterns = [
    path("login/", throttled(LoginView.as_view(template_name="queueops/login.html")), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("password/", PasswordChangeView.as_view(template_name=_PASSWORD), name="password_change"),
    path("password/done/", PasswordChangeDoneView.as_view(template_name=_PASSWORD), name="password_change_done"),
    path("favicon.ico", RedirectView.as_view(url=f"{settings.STATIC_URL}queueops/icon.svg")),  # The admin names none.
    path("admin/login/", throttled(admin.site.login)),
    path("admin/", admin.site.urls),
    path("", include("queueops.urls")),
]
