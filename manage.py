#!/usr/bin/env python
"""Run the standalone site from a checkout: `python manage.py queueops serve`, `python manage.py migrate`..."""

from queueops.site.main import manage

if __name__ == "__main__":
    manage()
