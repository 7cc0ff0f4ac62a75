class QueueApart:
    def db_for_write(self, model, **hints):
        return "queue" if model._meta.app_label == "queueops" else None

    db_for_read = db_for_write
