"""The result backend. A plain result is the job's own; anything more is a memo."""

import base64
import itertools
import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

from celery import states
from celery.backends.base import BaseBackend
from celery.exceptions import TimeoutError as CeleryTimeoutError
from celery.result import GroupResult, result_from_tuple
from django.db import connections
from django.db.transaction import TransactionManagementError
from kombu.exceptions import EncodeError

from queueops.celery import blocking, chords, is_ours, messages, task_states
from queueops.celery.ongoing import Ongoing, ongoing
from queueops.models import StoredMemo
from queueops.rules.foreign import LARGEST_TEXT, Memo, MemoKey
from queueops.store import db
from queueops.store.foreign import groups, memos

Meta = dict[str, Any]

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25  # seconds between two looks
_LARGEST_PROGRESS = 10_000  # characters; lists of jobs read it
_SAVED_GROUP = "group"  # the part of a memo


class ResultBackend(BaseBackend):
    supports_autoexpire = True  # Results are pruned with their jobs.
    supports_native_join = True

    # Storing

    def mark_as_done(self, task_id: Any, result: Any, request: Any = None, *args: Any, **kwargs: Any) -> None:
        if not _ends_in_a_retry(task_id, request):
            super().mark_as_done(task_id, result, request, *args, **kwargs)

    def mark_as_failure(
        self, task_id: Any, exc: Any, traceback: Any = None, request: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if not _ends_in_a_retry(task_id, request):
            super().mark_as_failure(task_id, exc, traceback, request, *args, **kwargs)

    def mark_as_retry(
        self, task_id: Any, exc: Any, traceback: Any = None, request: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        _ends_in_a_retry(task_id, request)
        return super().mark_as_retry(task_id, exc, traceback, request, *args, **kwargs)

    def _store_result(
        self, task_id: Any, result: Any, state: str, traceback: Any = None, request: Any = None, **_: Any
    ) -> Any:
        key = MemoKey(str(task_id))
        attempt = ongoing.get()
        is_own = attempt is not None and attempt.task_id == key.name
        meta = self._get_result_meta(result=result, state=state, traceback=traceback, request=request)
        meta["task_id"] = key.name
        if attempt and is_own and attempt.is_ending and self._job_can_tell(meta):
            attempt.memos.pop(key, None)
            attempt.result = meta
            return result

        text = self.to_text(meta)
        if attempt and attempt.is_ending:
            attempt.keep(key, text)
        elif attempt and is_own and len(text) <= _LARGEST_PROGRESS:
            attempt.keep(key, text)
            _show_as_progress(attempt, state, result, text)
        else:
            blocking.call(lambda: _put(key, text))
        return result

    def _job_can_tell(self, meta: Meta) -> bool:
        """Whether the job's own result will say all that there is to say."""
        is_plain = meta["status"] == states.SUCCESS and self.content_type == messages.JSON
        if not is_plain or meta["children"] or not meta.keys() <= task_states.TOLD_BY_THE_JOB:
            return False
        with suppress(Exception):
            messages.exactly_as_json(meta["result"])
            return True
        return False

    def _forget(self, task_id: Any) -> None:
        blocking.call(lambda: _put(MemoKey(str(task_id)), task_states.FORGOTTEN))

    def to_text(self, value: Any) -> str:
        data = self.encode(value)
        text = base64.b64encode(data).decode() if self.content_encoding == "binary" else str(data)
        if len(text) > LARGEST_TEXT:
            raise EncodeError(f"The result takes {len(text):,} bytes, over the limit of 8 MiB; store it elsewhere.")
        return text

    def from_text(self, text: str) -> Any:
        return self.decode(base64.b64decode(text) if self.content_encoding == "binary" else text)

    # Reading

    def _get_task_meta_for(self, task_id: Any) -> Meta:
        return self._read([str(task_id)])[str(task_id)]

    def _read(self, task_ids: Collection[str]) -> dict[str, Meta]:
        found = blocking.call(lambda: task_states.read(self, task_ids))
        if attempt := ongoing.get():  # It sees what it has said, although that is not stored yet.
            for task_id in task_ids:
                if attempt.result and task_id == attempt.task_id:
                    found[task_id] = attempt.result
                elif (memo := attempt.memos.get(MemoKey(task_id))) and not _is_aborted(found[task_id]):
                    found[task_id] = self.meta_from_decoded(self.from_text(memo.text))
        return found

    def wait_for_pending(
        self,
        result: Any,
        timeout: float | None = None,
        interval: float = 0.5,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        callback: Any = None,
        propagate: bool = True,
        **_: Any,
    ) -> Any:
        [(_task_id, meta)] = self.get_many(
            [result.id], timeout, interval, on_message=on_message, on_interval=on_interval
        )
        result._maybe_set_cache(meta)
        return result.maybe_throw(propagate=propagate, callback=callback)

    def get_many(
        self,
        task_ids: Collection[Any],
        timeout: float | None = None,
        interval: float | None = 0.5,
        no_ack: bool = True,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        max_iterations: int | None = None,
        **_: Any,
    ) -> Iterator[tuple[Any, Meta]]:
        """Each id with its outcome, as soon as it has one."""
        waiting = {str(task_id): task_id for task_id in task_ids}
        told: dict[str, object] = {}
        began = time.monotonic()
        for look in itertools.count(1):
            for name, meta in self._read(list(waiting)).items():
                news = meta["status"], repr(meta["result"]) if on_message else None
                if on_message and meta["status"] != states.PENDING and told.get(name) != news:
                    told[name] = news
                    on_message(meta)
                if meta["status"] in states.READY_STATES:
                    yield waiting.pop(name), meta
            if not waiting or look == max_iterations:
                return
            if on_interval:
                on_interval()
            _pause(time.monotonic() - began, math.inf if timeout is None else timeout, interval or _LONGEST_PAUSE)

    # Groups and chords

    def _save_group(self, group_id: Any, result: Any) -> Any:
        text = self.to_text({"result": result.as_tuple()})
        blocking.call(lambda: _put(MemoKey(str(group_id), _SAVED_GROUP), text))
        return result

    def _restore_group(self, group_id: Any) -> Meta | None:
        saved = db.rows(StoredMemo).filter(name=str(group_id), part=_SAVED_GROUP).values_list("text", flat=True)
        text = blocking.call(saved.first)
        return {"result": result_from_tuple(self.from_text(text)["result"], self.app)} if text else None

    def _delete_group(self, group_id: Any) -> None:
        blocking.call(lambda: memos.delete(MemoKey(str(group_id), _SAVED_GROUP)))

    def ensure_chords_allowed(self) -> None:
        if not is_ours(self.app.conf.broker_write_url):
            raise NotImplementedError("With queueops:// as the result backend, a chord needs it as the broker too.")

    def apply_chord(self, header_result_args: Any, body: Any, **_: Any) -> None:
        """The results arrive one by one, so a header that has groups within it is saved for its shape."""
        self.ensure_chords_allowed()
        group_id, results = header_result_args
        is_at_hand = type(results) is list  # and not still to be drawn from a generator
        if is_at_hand and any(isinstance(each, GroupResult) for each in results):
            self.save_group(group_id, self.app.GroupResult(group_id, results))

    def set_chord_size(self, group_id: Any, chord_size: int) -> None:
        blocking.call(lambda: groups.set_size(str(group_id), chord_size))

    def add_to_chord(self, group_id: Any, result: Any) -> None:
        groups.wait_for_one_more(str(group_id))

    def on_chord_part_return(self, request: Any, state: str, result: Any, **_: Any) -> None:
        if request.id and request.group:
            chords.arrive(self, request, state, result)


def _ends_in_a_retry(task_id: Any, request: Any) -> bool:
    """Note that the running task's own code has ended, if this is about that task."""
    attempt = ongoing.get()
    if not (attempt and request and attempt.task_id == str(task_id)):
        return False
    attempt.is_ending = True
    return attempt.retry is not None


def _is_aborted(stored: Meta) -> bool:
    """``AbortableTask`` asks for its own state, to learn whether somebody else has changed that."""
    return bool(stored["status"] == "ABORTED")


@db.write
def _put(tx: Any, key: MemoKey, text: str) -> None:
    memos.put(tx, [Memo(key, text)])


def _show_as_progress(attempt: Ongoing, state: str, info: Any, text: str) -> None:
    """The worker stores it, so it can be seen even while the task is in a transaction."""
    numbers = info if isinstance(info, dict) else {}
    done = _number(numbers.get("current", numbers.get("done")))
    context = attempt.context
    context.last_progress = {
        "done": done,
        "total": None if done is None else _number(numbers.get("total")),
        "note": context.mask.cut(str(state), 200),
        "celery": text,  # Not "data", which pages show: this is not masked.
    }
    context.link.progress(context.claim, context.last_progress)


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) and abs(value) < 1e18 else None


def _pause(waited: float, timeout: float, interval: float) -> None:
    if waited >= timeout:
        raise CeleryTimeoutError("The operation timed out.")
    if connections[db.alias()].in_atomic_block:
        raise TransactionManagementError(
            "get() cannot wait for a task inside a transaction, which hides a new job from workers and can hold locks "
            "that they need. Wait after the commit (a view under ATOMIC_REQUESTS needs "
            "@transaction.non_atomic_requests). In a test, call queueops.testing.run_jobs() first."
        )
    time.sleep(min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE, interval, timeout - waited))
