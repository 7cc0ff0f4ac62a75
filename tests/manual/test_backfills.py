"""The examples of docs/backfills.md, as they are printed, in a project of their own."""

import sys
import textwrap

from tests.manual import pages
from tests.site.standalone import Site
from tests.support.workers import ROOT

MODELS = """
from django.db import models

class Order(models.Model):
    price = models.IntegerField()
    quantity = models.IntegerField()
    total = models.IntegerField(null=True)
"""
TESTS = """
from django.test import TestCase

import queueops
from queueops.testing import run_jobs
from shop.models import Order
from shop.tasks import backfill

class Backfill(TestCase):
    def test_it_goes_on_from_a_bad_row_after_a_pause(self):
        Order.objects.bulk_create(Order(price=3, quantity=2) for _ in range(1100))
        Order.objects.create(price=2**62, quantity=4)  # Its total is too large for the column.
        job = backfill.enqueue()
        run_jobs()
        assert Order.objects.filter(total=6).count() == 1000

{pausing}
        Order.objects.update(price=5)
        run_jobs(scheduled=True, raise_errors=True)
        assert job.get_result(0) == 1101
        assert Order.objects.filter(total=6).count() == 1000 and not Order.objects.filter(total=None)
"""


def test_the_backfill_does_what_its_page_says(tmp_path):
    task, pausing = pages.blocks("docs/backfills.md")
    with Site(tmp_path, [sys.executable, "manage.py"]) as site:
        site.env["PYTHONPATH"] = str(ROOT)
        site.run("startproject", "mysite", ".", program=[sys.executable, "-m", "django"], check=True)
        with (tmp_path / "mysite/settings.py").open("a") as settings:
            settings.write('INSTALLED_APPS += ["django_htmx", "queueops", "shop"]\n')
        assert pages.write(task, tmp_path)
        (tmp_path / "shop/__init__.py").touch()
        (tmp_path / "shop/models.py").write_text(MODELS)
        (tmp_path / "shop/tests.py").write_text(TESTS.format(pausing=textwrap.indent(pausing.code, " " * 8)))

        site.run("makemigrations", "shop", check=True)
        assert "Ran 1 test" in site.run("test", check=True).stderr
