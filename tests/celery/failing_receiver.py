from celery import signals


@signals.worker_ready.connect
def fail(**_):
    raise RuntimeError("The receiver has failed.")
