"""Noticing a stream that its reader has dropped.

A stream in a reference cycle is found only by the garbage collector. A process that waits for that very
stream's slot makes no garbage, and so would never collect. So a stream that goes unread prompts a collection.
"""

import gc
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from time import monotonic, thread_time
from typing import Any
from weakref import ref

from bulkheads.runtime import process
from bulkheads.runtime.threads import notifier

_CHECK_INTERVAL = 0.5
_UNREAD_FOR = 1.0
"""A stream that has gone unread for so many seconds is suspected. This doubles each time that it is alive."""
_UNREAD_AT_MOST = 15.0
_SHARE_OF_TIME = 0.02
"""The most that these collections may take of the process's time, unless a stream's `at_most` has passed."""


class Watch(ref[Any]):
    """A weak reference to a stream. Its reader waits for each item inside `with watch:`."""

    __slots__ = ("at_most", "clean_up", "suspect_after", "unread_since")

    at_most: float
    clean_up: Callable[[], object]
    suspect_after: float
    unread_since: float

    # Two watches of one stream are not the same.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __enter__(self) -> None:
        self.unread_since = math.inf

    def __exit__(self, *_: object) -> None:
        self.unread_since = monotonic()

    def follow[T](self, items: Iterable[T]) -> Iterator[T]:
        iterator = iter(items)
        while True:
            with self:
                try:
                    item = next(iterator)
                except StopIteration:
                    return
            yield item


class _Watcher:
    def __init__(self) -> None:
        self._start_afresh()
        process.on_fresh_start(self._start_afresh)

    def _start_afresh(self) -> None:
        self._watches: set[Watch] = set()
        self._check_is_due = threading.Lock()
        self._may_collect_at = 0.0

    def add(self, stream: object, clean_up: Callable[[], object], at_most: float = _UNREAD_AT_MOST) -> Watch:
        """If `stream` is collected before `remove`, `clean_up` is called on a thread of the library's.

        Once dropped, it is collected within about `at_most` seconds.
        """
        watch = Watch(stream, self._on_collected)
        watch.at_most = min(max(at_most, _UNREAD_FOR), _UNREAD_AT_MOST)
        watch.clean_up, watch.suspect_after, watch.unread_since = clean_up, _UNREAD_FOR, monotonic()
        self._watches.add(watch)
        self._schedule_check()
        return watch

    def remove(self, watch: Watch) -> None:
        self._watches.discard(watch)

    def _on_collected(self, watch: Watch) -> None:
        if watch in self._watches:
            self.remove(watch)
            # The collector may have interrupted code that holds a lock which `clean_up` needs.
            notifier.submit(watch.clean_up)

    def _schedule_check(self) -> None:
        if self._check_is_due.acquire(blocking=False):
            notifier.submit(self._check, monotonic() + _CHECK_INTERVAL)

    def _check(self) -> None:
        self._check_is_due.release()
        if not self._watches:
            return
        self._schedule_check()
        now, watches = monotonic(), self._watches.copy()
        suspects = [watch for watch in watches if now - watch.unread_since > watch.suspect_after]
        is_overdue = any(now - watch.unread_since > watch.at_most for watch in suspects)
        if is_overdue or (suspects and now >= self._may_collect_at):
            began = thread_time()
            gc.collect()
            self._may_collect_at = now + (thread_time() - began) / _SHARE_OF_TIME
            for watch in suspects:
                watch.suspect_after = min(2 * watch.suspect_after, watch.at_most)
            for watch in watches:
                watch.unread_since = max(watch.unread_since, now)


watcher = _Watcher()
