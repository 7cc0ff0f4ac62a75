"""The table and the work of the backfill benchmark."""

import resource

from django.db import connection, models, transaction

import queueops

CHUNK = 1000


class Order(models.Model):
    price = models.IntegerField()
    total = models.IntegerField(null=True)

    class Meta:
        app_label = "bench"

    def __str__(self):
        return f"order {self.pk}"


def add_orders(count):
    with connection.schema_editor() as editor:
        editor.create_model(Order)
    Order.objects.create(price=7)
    with connection.cursor() as cursor:
        while (have := Order.objects.count()) < count:
            cursor.execute(
                f"INSERT INTO bench_order (price) SELECT price FROM bench_order LIMIT {min(have, count - have)}"
            )
        cursor.execute("ANALYZE TABLE bench_order" if connection.vendor == "mysql" else "ANALYZE bench_order")


def fill_totals(orders):
    """One statement, so that little hides the cost of the loop around it."""
    Order.objects.filter(pk__in=[order.pk for order in orders]).update(total=models.F("price") * 2)


def plain_loop():
    last = 0
    while True:
        with transaction.atomic():
            orders = list(Order.objects.filter(total=None, pk__gt=last).order_by("pk")[:CHUNK])
            if not orders:
                return
            fill_totals(orders)
        last = orders[-1].pk


@queueops.task(takes_context=True)
def backfill(context):
    """Returns its process's peak memory, in kB."""
    context.iterate("orders", Order.objects.filter(total=None), fill_totals, chunk=CHUNK, atomic=True)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
