"""The tests of a project that is made of docs/recipes.md. test_recipes.py copies this file there."""

from datetime import timedelta
from unittest import mock

import time_machine
from django.core import mail
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import TestCase, override_settings
from django.utils import timezone
from shop import provider, search, tasks
from shop.models import Order, Product, Upload

import queueops
from queueops.testing import run_jobs, tick


class ChargeTests(TestCase):
    def check_out(self, *answers):
        """The order and its job, once the provider has given these answers."""
        order = Order.objects.create(email="ann@example.com", total=20)
        with mock.patch.object(provider, "charge", side_effect=answers, create=True) as charge:
            self.assertEqual(tasks.check_out(order), tasks.check_out(order))
            (job,) = run_jobs(scheduled=True)
        self.assertEqual(charge.call_count, len(answers))
        order.refresh_from_db()
        return order, job

    def test_a_refused_connection_is_retried(self):
        order, job = self.check_out(ConnectionRefusedError, "ch_1")
        self.assertEqual((job.state, order.status, order.charge_id, len(mail.outbox)), ("completed", "paid", "ch_1", 1))

    def test_a_declined_card_is_tried_once(self):
        order, job = self.check_out(provider.CardDeclined)
        self.assertEqual((job.state, job.reason, order.status, mail.outbox), ("cancelled", "discarded", "declined", []))

    def test_a_mail_server_that_is_down_causes_no_second_charge(self):
        with mock.patch.object(tasks, "send_mail", side_effect=[ConnectionRefusedError, 1]):
            order, job = self.check_out("ch_1")
        self.assertEqual((job.state, job.attempts, order.charge_id), ("completed", 2, "ch_1"))

    def test_a_timeout_asks_a_person(self):
        order, job = self.check_out(TimeoutError)
        self.assertEqual((job.state, order.status), ("quarantined", "new"))
        queueops.requeue(job.id, happened=True, result="ch_2")
        run_jobs(raise_errors=True)
        self.assertEqual(Order.objects.get().charge_id, "ch_2")


@override_settings(MEDIA_ROOT="uploads")
class ImportTests(TestCase):
    def upload(self, content):
        upload = Upload.objects.create(file=SimpleUploadedFile("products.csv", content))
        tasks.import_products.enqueue(upload.id)
        (job,) = run_jobs(scheduled=True)
        return job

    def test_a_file_from_a_spreadsheet_is_imported(self):
        job = self.upload('sku,name\r\nA,"Café,\r\nlarge"\r\nB,Tea\r\n\r\n'.encode("utf-8-sig"))
        self.assertEqual(dict(Product.objects.values_list("sku", "name")), {"A": "Café,\r\nlarge", "B": "Tea"})
        self.assertEqual(job.progress, {"done": 2, "total": 2, "note": "products"})

    def test_a_bad_file_is_dead_at_once_and_says_why(self):
        for content, said in (
            ("sku,name\nA,Café".encode("cp1252"), "UTF-8"),
            (b"sku;name", "columns"),
            (b"", "columns"),
        ):
            job = self.upload(content)
            self.assertEqual((job.state, job.attempts), ("dead", 1))
            self.assertIn(said, job.error)


class OtherTests(TestCase):
    def test_the_nightly_job_abandons_old_orders(self):
        old, _ = (Order.objects.create(total=total) for total in (1, 2))
        Order.objects.filter(id=old.id).update(created_at=timezone.now() - timedelta(days=31))
        tick(tasks.abandon_old_orders)
        run_jobs(raise_errors=True)
        self.assertEqual([order.status for order in Order.objects.order_by("id")], ["abandoned", "new"])

    def test_a_reminder_can_be_moved_and_called_off(self):
        kept, moved, paid = (Order.objects.create(email=f"{name}@example.com", total=1) for name in "abc")
        for order in (kept, moved, moved, paid):
            tasks.plan_reminder(order, timedelta(days=3))
        Order.objects.filter(id=paid.id).update(status="paid")
        tasks.plan_reminder(moved, timedelta(days=10))
        for days, wanted in ((2, []), (4, [kept.email]), (11, [kept.email, moved.email])):
            with time_machine.travel(timezone.now() + timedelta(days=days)):
                run_jobs(raise_errors=True)
            self.assertEqual([message.to[0] for message in mail.outbox], wanted)

    def test_webhooks_arrive_in_order_although_the_endpoint_fails(self):
        queueops.enqueue_many(tasks.send_webhook.prepare(7, event) for event in range(5))
        with mock.patch.object(provider, "post", side_effect=[200, 503, 503, 200, 410, 200, 200], create=True) as post:
            run_jobs(scheduled=True)
        self.assertEqual([call.args[1] for call in post.call_args_list], [0, 1, 1, 1, 2, 3, 4])

    def test_many_saves_make_one_job(self):
        product = Product.objects.create(sku="A")
        with mock.patch.object(search, "update", create=True) as update:
            for saves in (50, 2):
                for _ in range(saves):
                    tasks.reindex.enqueue(product.id)
                run_jobs(scheduled=True)
        self.assertEqual(update.call_count, 2)
