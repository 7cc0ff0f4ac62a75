"""Settings of the standalone site. Importing them writes nothing: files are created on first use."""

from typing import Any

from django.utils.functional import SimpleLazyObject

from queueops.site import environment

DEBUG = False
SECRET_KEY = SimpleLazyObject(environment.secret_key)
DATABASES = {"default": environment.database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
QUEUEOPS = environment.queue_settings()
if environment.is_demo():
    QUEUEOPS.setdefault("SHUTDOWN_GRACE", 1)  # A long report is always running, and Ctrl-C should not wait for it.
TIME_ZONE = environment.time_zone()
USE_TZ = True

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "queueops",
    "queueops.site",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "queueops.site.middleware.content_security_policy",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "queueops.site.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Served straight from the installed packages, so there is no collectstatic step to forget after an upgrade.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
# Browsers share cookies between ports, so the usual name would log people out of their own project on localhost.
SESSION_COOKIE_NAME = "queueops_demo_session" if environment.is_demo() else "queueops_session"

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if _url := environment.public_url():
    ALLOWED_HOSTS.append(environment.bracketed(str(_url.hostname)))
    CSRF_TRUSTED_ORIGINS = [f"{_url.scheme}://{_url.netloc}"]
    CSRF_COOKIE_SECURE = SESSION_COOKIE_SECURE = _url.scheme == "https"

LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s", "datefmt": "%Y-%m-%d %H:%M:%S"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "INFO"},
    "loggers": {"django.request": {"level": "ERROR"}, "waitress.queue": {"level": "ERROR"}},
}
if environment.is_demo():
    # Its jobs fail on purpose, and their log would soon scroll the password away. The dashboard has all of it.
    LOGGING["handlers"]["nowhere"] = {"class": "logging.NullHandler"}
    LOGGING["root"]["handlers"] = ["nowhere"]
    LOGGING["loggers"] |= {name: {"handlers": ["console"]} for name in ("django", "queueops.serve")}
