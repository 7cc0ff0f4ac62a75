"""Jobs and a view that write to the queue's SQLite file. Run as a program, it visits the view until told to stop."""

import time

import django

if __name__ == "__main__":
    django.setup()

from django.db import transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import path

import queueops
from tests.support.board import board
from tests.support.shop.models import Entry


@queueops.task(max_attempts=1)
def import_rows(count):
    for number in range(count):
        Entry.objects.update_or_create(id=10 + number, defaults={"text": "imported"})


@queueops.task(max_attempts=1)
def write_without_a_break():
    board.note("writing")
    while not board.is_open("stop"):
        with transaction.atomic():
            Entry.objects.update_or_create(id=10, defaults={"text": "imported"})
            time.sleep(0.1)  # as on a slow disk


@queueops.task(max_attempts=1)
def rewrite_rows():
    for entry in Entry.objects.iterator(chunk_size=1):
        board.note("reading")
        board.wait_at("go")
        entry.text = "rewritten"
        entry.save()


@transaction.atomic
def count_the_visit(request):
    entry, _ = Entry.objects.get_or_create(id=1, defaults={"text": "0"})
    entry.text = str(int(entry.text) + 1)
    entry.save()
    return HttpResponse()


urlpatterns = [path("", count_the_visit)]

if __name__ == "__main__":
    while not board.is_open("stop"):
        board.note("visits", Client().get("/").status_code)
        time.sleep(0.05)  # A visitor reads the page.
