"""`serve --demo`: a small shop's tasks, and the customers who keep them busy."""

# One payment kills its process. Payments have a worker with a single slot, so that no other job dies with it.
# Invoices have few slots, so that a backlog lasts.
WORKERS = [
    ["--queues", "default,orders,mail,images,reports,suppliers,newsletter,webhooks,imports"],
    ["--queues", "payments", "--concurrency", "1"],
    ["--queues", "invoices", "--concurrency", "2"],
]
