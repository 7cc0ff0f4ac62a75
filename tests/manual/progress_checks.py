"""The tests of a project that is made of docs/progress.md. test_progress.py copies this file there."""

from django.test import TestCase, override_settings
from shop.models import Product

import queueops
from queueops.models import Job
from queueops.testing import run_jobs


@override_settings(MEDIA_ROOT="files")
class ExportTests(TestCase):
    def test_a_visitor_sees_a_bar_and_then_downloads_the_file(self):
        Product.objects.create(sku="A", name="Café")
        page = self.client.post("/exports/").url
        self.assertContains(self.client.get(page), "<progress")
        self.assertEqual(self.client.get(f"{page}file/").status_code, 404)

        (job,) = run_jobs(raise_errors=True)
        status = {"state": "completed", "progress": {"done": 1, "total": 1, "note": "products"}}
        self.assertEqual(self.client.get(f"/jobs/{job.public_id}/").json(), status)
        self.assertContains(self.client.get(page), f'href="{page}file/"')
        self.assertEqual(self.client.get(f"{page}file/").getvalue().decode(), "A,Café\r\n")

    def test_the_page_of_an_export_that_has_failed_does_not_reload_for_ever(self):
        page = self.client.post("/exports/").url
        queueops.cancel(Job.objects.get().id)
        self.assertNotContains(self.client.get(page), "<script")

    def test_neither_a_plain_id_nor_another_tasks_job_is_found(self):
        self.client.post("/exports/")
        for wrong in (Job.objects.get().id, queueops.enqueue("another.task").public_id):
            self.assertEqual(self.client.get(f"/exports/{wrong}/").status_code, 404)
