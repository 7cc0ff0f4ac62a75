"""The kombu transport. It only sends: jobs are claimed by queueops's workers, and not consumed."""

from collections import defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from queue import Empty
from typing import Any

from kombu import compression, serialization
from kombu.transport import virtual
from kombu.utils.encoding import str_to_bytes

from queueops import __version__
from queueops.celery import blocking, control, find_app, requests
from queueops.celery.messages import Envelope, Message, accepted_by
from queueops.celery.refusals import NO_CELERY_WORKER
from queueops.exceptions import InvalidJob
from queueops.models import Job
from queueops.rules.states import State
from queueops.store import db
from queueops.store.foreign import sending

# Given a message and its queue, it returns whether it has taken the message, which is then not enqueued here.
interceptor: ContextVar[Callable[[Message, str], bool] | None] = ContextVar("queueops_celery_sends", default=None)

_replies: dict[str, deque[Any]] = defaultdict(deque)  # by queue. The asker reads them on another channel.


class Channel(virtual.Channel):
    def basic_publish(self, message: dict[str, Any], exchange: str, routing_key: str, **_: Any) -> None:
        app = find_app()
        if app is None:
            raise InvalidJob("queueops:// takes the tasks of a Celery app whose broker it is, and there is none.")
        if exchange.endswith(".pidbox"):
            self._answer(app, message)
            return
        headers = message["headers"]
        if not ("task" in headers and "id" in headers):
            raise InvalidJob("queueops:// takes only Celery's tasks, and only with task_protocol = 2, the default.")

        data = str_to_bytes(message["body"])
        if method := headers.pop("compression", None):
            data = str_to_bytes(compression.decompress(data, method))
        envelope = Envelope(
            headers=headers,
            properties=message["properties"],
            exchange=exchange,
            routing_key=routing_key,
            content_type=message["content-type"],
            content_encoding=message["content-encoding"],
            first_retries=headers.get("retries") or 0,
        )
        whole = Message.of(envelope, data, accepted_by(app))
        intercept = interceptor.get()
        queues = self._queues(app, exchange, routing_key)
        if intercept:
            queues = [queue for queue in queues if not intercept(whole, queue)]
        if queues:
            blocking.call(lambda: sending.send([requests.request_for(app, whole, queue) for queue in queues]))

    def _queues(self, app: Any, exchange: str, routing_key: str) -> list[str]:
        """Where a broker would put the message, had a worker declared all the project's queues."""
        if not exchange:
            return [routing_key]
        for queue in list(app.amqp.queues.values()):
            queue(self).declare()
        if self.state.exchanges.get(exchange, {}).get("type") == "fanout":
            raise InvalidJob(f"{exchange!r} is a broadcast, but a job runs on one worker. Send it to a queue.")
        found = ()
        if exchange in self.state.exchanges:
            found = self.typeof(exchange).lookup(self.get_table(exchange), exchange, routing_key, None)
        if not found:
            raise InvalidJob(f"No queue in task_queues is bound to the exchange {exchange!r} by {routing_key!r}.")
        return sorted(found)

    def _answer(self, app: Any, message: dict[str, Any]) -> None:
        content_type, encoding = message["content-type"], message["content-encoding"]
        order = serialization.loads(message["body"], content_type, encoding, accept=accepted_by(app))
        answers = blocking.call(lambda: control.carry_out(app, order["method"], order["arguments"]))
        if reply_to := order.get("reply_to"):
            for worker in answers.keys() & (order["destination"] or answers):
                content_type, encoding, body = serialization.dumps({worker: answers[worker]}, app.conf.task_serializer)
                reply = self.prepare_message(body, 0, content_type, encoding, {"ticket": order["ticket"]})
                super().basic_publish(reply, "", f"{reply_to['routing_key']}.{reply_to['exchange']}")

    def basic_consume(self, queue: str, *args: Any, **kwargs: Any) -> Any:
        if not (queue.endswith(".pidbox") and ".reply." in queue):
            raise NotImplementedError(NO_CELERY_WORKER)
        return super().basic_consume(queue, *args, **kwargs)

    def queue_declare(self, queue: str | None = None, passive: bool = False, **kwargs: Any) -> Any:
        """A passive declaration is how monitoring asks for a queue's length."""
        declared = super().queue_declare(queue, passive=False, **kwargs)
        if not passive:
            return declared
        return declared._replace(message_count=db.rows(Job).filter(state=State.READY, queue=queue).count())

    def _purge(self, queue: str) -> int:
        raise NotImplementedError("queueops purges nothing unseen. Cancel the jobs on its dashboard.")

    def _delete(self, queue: str, *args: Any, **kwargs: Any) -> None:
        _replies.pop(queue, None)

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        _replies[queue].append(message)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        if not _replies.get(queue):
            raise Empty
        return _replies[queue].popleft()

    def after_reply_message_received(self, queue: str) -> None:
        _replies.pop(queue, None)


class Transport(virtual.Transport):
    Channel = Channel
    can_parse_url = True  # Its query is ours.
    driver_name = "queueops"
    driver_type = "sql"  # Celery sends no events over such a transport.
    polling_interval = 0.05  # seconds, for replies

    def driver_version(self) -> str:
        return __version__
