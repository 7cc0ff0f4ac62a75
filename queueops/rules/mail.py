"""The names by which the rest of queueops knows the mail backend, without importing it."""

BACKEND = "queueops.mail.EmailBackend"
TASK = "queueops.mail.send"
TASK_MODULE = "queueops.mail.task"
