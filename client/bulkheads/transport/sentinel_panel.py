"""Asking all the Sentinels about one service at once, so that a silent one delays no other.

A connection to each is kept, and questions do not block. Dialling does, so each dial has a thread of its
own, which ends with it.
"""

import math
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from hiredis import ReplyError

from bulkheads.transport.connection import (
    REPLY_TIMEOUT,
    Command,
    Connection,
    checked,
    pack_command,
    parse_info,
    wait_for,
)
from bulkheads.transport.dial import dial
from bulkheads.transport.failures import RedisFailure, failure_from
from bulkheads.transport.sockets import Progress, Settings, describe
from bulkheads.transport.topology import Node

_GRACE = 0.05
"""How long others are awaited once a Sentinel with a quorum has answered. A late one counts next time."""

_DIAL_POLL_INTERVAL = 0.005
_REDIAL_PAUSE = 2.0
"""Between dials to a Sentinel that fails, for as long as another does the job."""

_LONGEST_IDLE = 30.0
"""A connection that was unused for longer is replaced, because a middlebox may have forgotten it."""

_STARTING_FOR = 60
"""For so many seconds, a Sentinel that monitors nothing is taken to be waiting for its configuration."""

_REPLICA_GONE_AFTER_MS = 30_000
"""A Sentinel that is being cut off loses sight of the replicas a moment before it loses its quorum."""


@dataclass(frozen=True)
class Answer:
    """What one Sentinel said. The fields that are None are those whose command its ACL refuses."""

    asked: float
    primary: Node
    epoch: int | None
    """Each failover has a higher one."""
    has_quorum: bool
    """It is in touch with enough Sentinels to hear of any failover. Assumed, if it may not be asked."""
    known_replicas: int | None
    live_replicas: int | None


class Panel:
    """Not thread-safe."""

    def __init__(self, sentinels: Sequence[Settings], service: str) -> None:
        self._sentinels = [_Sentinel(settings, service) for settings in sentinels]
        self._had_quorum = False

    def ask(self, timeout: float, on_progress: Progress) -> list[Answer]:
        """Ask them all, and return the latest answer of each that has one, however old. This blocks."""
        began = last_progress = monotonic()
        deadline = began + timeout
        for sentinel in self._sentinels:
            sentinel.begin(redial_pause=_REDIAL_PAUSE if self._had_quorum else 0.0)
        while True:
            busy = [sentinel for sentinel in self._sentinels if sentinel.advance(began)]
            answers = [sentinel.answer for sentinel in self._sentinels if sentinel.answer]
            if (heard := max(sentinel.heard for sentinel in self._sentinels)) > last_progress:
                last_progress = heard
                on_progress()

            now = monotonic()
            self._had_quorum = any(answer.has_quorum and answer.asked >= began for answer in answers)
            if self._had_quorum:
                deadline = min(deadline, now + _GRACE)
            if not busy or now >= deadline:
                return answers
            connections = [sentinel.connection for sentinel in busy if sentinel.connection]
            longest_wait = _GRACE if len(connections) == len(busy) else _DIAL_POLL_INTERVAL
            wait_for(connections, min(longest_wait, deadline - now))

    def worst_failure(self) -> RedisFailure:
        """Why none has answered. One that is misconfigured says more than one that is down."""
        failures = [sentinel.failure for sentinel in self._sentinels if sentinel.failure]
        return max(
            failures, key=lambda each: each.misconfigured, default=RedisFailure("none answered in time")
        )

    def close(self) -> None:
        for sentinel in self._sentinels:
            sentinel.close()


class _Sentinel:
    """One Sentinel, which is being dialled, or is connected, or has failed."""

    def __init__(self, settings: Settings, service: str) -> None:
        self.connection: Connection | None = None
        self.answer: Answer | None = None
        self.failure: RedisFailure | None = None
        self._settings = settings
        self._service = service
        self._dial: _Dial | None = None
        self._is_starting = False
        self._asked = self._answered = self._failed = -math.inf
        self._replies: list[Any] | None = None
        """Those that have come so far, while questions are under way."""
        # The epoch comes before the address, so that a failover between them cannot give the old address
        # the new epoch.
        self._questions: list[Command] = [
            ("SENTINEL", question, service)
            for question in ("MASTER", "GET-MASTER-ADDR-BY-NAME", "CKQUORUM", "REPLICAS")
        ]

    @property
    def heard(self) -> float:
        """When it last answered a question, or a step of a dial."""
        return max(self._answered, self._dial.heard if self._dial else -math.inf)

    def begin(self, redial_pause: float) -> None:
        """Start a dial, if one is needed and due."""
        now = monotonic()
        if self.connection and now > self._asked + _LONGEST_IDLE:
            self.close()
        if not self.connection and not self._dial and now >= self._failed + redial_pause:
            self._dial = _Dial(self._settings)

    def advance(self, since: float) -> bool:
        """Work towards an answer to questions asked after `since`. Return whether one may still come."""
        try:
            if self._dial:
                self._take_dialled(self._dial)
            if connection := self.connection:
                self._read(connection)
                if self._replies is None and self._asked < since:
                    self._asked, self._replies = monotonic(), []
                    connection.send(b"".join(map(pack_command, self._questions)))
        except RedisFailure as failure:
            self.close()
            self.failure, self._failed = failure, monotonic()
        return self._dial is not None or self._replies is not None

    def close(self) -> None:
        connection, under_way = self.connection, self._dial
        self.connection = self._dial = self._replies = None
        self._asked = -math.inf
        if connection:
            connection.close()
        if under_way:
            under_way.abandon()

    def _take_dialled(self, under_way: _Dial) -> None:
        if isinstance(under_way.result, RedisFailure):
            raise under_way.result
        if under_way.result:
            (self.connection, (info,)), self._dial = under_way.result, None
            self._answered, self._is_starting = under_way.heard, _is_starting(info)

    def _read(self, connection: Connection) -> None:
        if (replies := self._replies) is None:
            return
        replies += connection.read()
        if len(replies) >= len(self._questions):
            self._replies, self._answered = None, monotonic()
            self.answer, self.failure = self._decode(*replies), None
        elif monotonic() > self._asked + REPLY_TIMEOUT:
            raise connection.timed_out()

    def _decode(self, details: Any, address: Any, quorum: Any, replicas: Any) -> Answer:
        if not checked(address):
            raise RedisFailure(
                f"the Sentinel at {describe(self._settings)} has no service {self._service!r}",
                misconfigured=not self._is_starting,
            )
        known = live = None
        if not isinstance(replicas, ReplyError):
            down_for = [int(replica.get(b"s-down-time", 0)) for replica in replicas]
            known, live = len(down_for), sum(time < _REPLICA_GONE_AFTER_MS for time in down_for)
        return Answer(
            asked=self._asked,
            primary=(address[0].decode(), int(address[1])),
            epoch=None if isinstance(details, ReplyError) else int(details[b"config-epoch"]),
            has_quorum=not str(quorum).startswith("NOQUORUM"),
            known_replicas=known,
            live_replicas=live,
        )


class _Dial:
    """A dial in the background. Its thread writes `heard`, and at last `result`."""

    def __init__(self, settings: Settings) -> None:
        self.heard = -math.inf
        self.result: tuple[Connection, list[Any]] | RedisFailure | None = None
        self._settings = settings
        self._is_abandoned = False
        with suppress(RuntimeError):
            if not sys.is_finalizing():
                threading.Thread(target=self._run, name="bulkheads-sentinel-dial", daemon=True).start()
                return
        # The process can start no thread. A dial that holds up the others is better than none.
        self._run()

    def abandon(self) -> None:
        self._is_abandoned = True
        if isinstance(self.result, tuple):
            self.result[0].close()

    def _run(self) -> None:
        try:
            self.result = dial(self._settings, [("INFO",)], self._note_progress)
        except RedisFailure as failure:
            self.result = failure
        except Exception as error:
            self.result = failure_from(error, f"cannot use the Sentinel at {describe(self._settings)}")
        if self._is_abandoned:
            self.abandon()

    def _note_progress(self) -> None:
        self.heard = monotonic()


def _is_starting(reply: Any) -> bool:
    """Kubernetes operators start a Sentinel first, and then tell it what to monitor."""
    info = {} if isinstance(reply, ReplyError) else parse_info(reply)
    return info.get("sentinel_masters") == "0" and int(info["uptime_in_seconds"]) < _STARTING_FOR
