"""The options of a MySQL URL. Hosting providers spell them as the `mysql` client does, and the driver does not."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured

_DRIVER_OPTIONS = """
    auth_plugin autocommit binary_prefix charset client_flag collation compress connect_timeout database db
    executemany_fallback host init_command isolation_level local_infile local_infile_dir multi_statements named_pipe
    passwd password port read_default_file read_default_group read_timeout server_public_key_path sql_mode ssl ssl_mode
    unix_socket use_unicode user write_timeout
"""
_NAMES = {name.replace("_", ""): name for name in _DRIVER_OPTIONS.split()}
_TLS_FILES = {f"ssl{name}": name for name in ("ca", "capath", "cert", "cipher", "key")}
_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_POSTGRES_MODES = {
    "DISABLE": "DISABLED",
    "PREFER": "PREFERRED",
    "REQUIRE": "REQUIRED",
    "VERIFY_FULL": "VERIFY_IDENTITY",
}


def for_driver(given: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    files = {}
    for name, value in given.items():
        plain = name.lower().replace("-", "").replace("_", "")
        if plain in _TLS_FILES:
            files[_TLS_FILES[plain]] = value
        elif plain == "ssl" and isinstance(value, dict):  # what dj-database-url makes of ssl-ca
            files |= value
        elif plain == "sslmode":
            options["ssl_mode"] = _ssl_mode(value)
        elif plain in _NAMES:
            options[_NAMES[plain]] = value
        else:
            raise ImproperlyConfigured(
                f"QUEUEOPS_DATABASE_URL has the option {name!r}, which the MySQL driver does not take. Remove it. "
                "For TLS, the options are ssl-mode, ssl-ca, ssl-cert and ssl-key."
            )
    return options | ({"ssl": files} if files else {})


def _ssl_mode(value: object) -> str:
    mode = str(value).upper().replace("-", "_")
    mode = _POSTGRES_MODES.get(mode, mode)
    if mode not in _MODES:
        raise ImproperlyConfigured(f"QUEUEOPS_DATABASE_URL has the ssl-mode {value!r}. Use one of {', '.join(_MODES)}.")
    return mode
