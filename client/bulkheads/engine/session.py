"""This process in one pool: it moves callers' tickets into the ledger, and the ledger's batches to Redis."""

import logging
from typing import Any

from hiredis import ReplyError

from bulkheads.engine.batch import Batch
from bulkheads.engine.ledger import Ledger
from bulkheads.engine.network import Network
from bulkheads.engine.pipeline import Pipeline
from bulkheads.engine.retries import Retries
from bulkheads.pool.messages import ABSENT, UNSUPPORTED, Hint
from bulkheads.runtime.threads import log_later
from bulkheads.transport.connection import REPLY_TIMEOUT
from bulkheads.transport.failures import RedisFailure, Remedy, classify
from bulkheads.transport.topology import Node as Address
from bulkheads.waiting.signals import Signal, wake
from bulkheads.waiting.ticket import Ticket

WINDOW = 2
"""Batches in flight. Two let a lone caller's acquire follow its release; with more callers, what
arrives meanwhile makes one larger batch."""

_NO_WINDOW = 1 << 30
_MIGRATION_PAUSE = 0.02
_NO_DECISION = RedisFailure("Redis gave no decision in time")


class Release(Signal):
    """Set once Redis has been sent the end of the ticket, or cannot be."""

    __slots__ = ("ticket",)

    def __init__(self, ticket: Ticket) -> None:
        self.ticket, self.is_set, self.waker = ticket, False, None


class Session:
    def __init__(self, name: str, network: Network) -> None:
        self.name = name
        self.arrivals: list[Ticket] = []
        self.departures: list[Release] = []
        """Callers append to these two without the lock."""
        self.ledger = Ledger(name)
        self.codec = self.ledger.codec
        self.pipeline: Pipeline | None = None
        self.is_cut_off = False
        self.last_woken = 0
        """How many callers were last woken together."""
        self._network = network
        self._retries = Retries()
        self._unwritten: list[Release] = []
        self._unwritten_since = self._paused_until = 0.0
        self._asked_to: Address | None = None
        self._last_failure = ""

    def is_busy(self, now: float) -> bool:
        return bool(self.arrivals or self.departures or self._unwritten) or self.ledger.is_busy(now)

    def flush(self, now: float, *, at_once: bool = False) -> None:
        """Take in what callers brought, send what the window allows, and wake whoever has an answer."""
        ledger = self.ledger
        if self.arrivals or self.departures:
            self.take_in(now)
        if pipeline := self.pipeline or self._find_pipeline(now):
            window = _NO_WINDOW if at_once else WINDOW
            while (
                len(ledger.in_flight) < window
                and now >= self._paused_until
                and (batch := ledger.next_batch(now))
            ):
                pipeline.send(self, batch, self._asked_to is not None)
            if self._unwritten and not (
                ledger.owes_releases(now) or pipeline.connection.backlog or pipeline.broken
            ):
                self.let_releases_return()
        if ledger.table.to_wake:
            self.wake_callers()

    def take_in(self, now: float) -> None:
        # Copied first and deleted last, so that an interrupt in between loses no ticket.
        if arrivals := self.arrivals[:]:
            self.ledger.add(arrivals, now)
            del self.arrivals[: len(arrivals)]
        if departures := self.departures[:]:
            for release in departures:
                if stopwatch := self.ledger.stopwatch:
                    stopwatch.stop(release.ticket, now)
                self.ledger.table.remove(release.ticket)
            if not self._unwritten:
                self._unwritten_since = now
            self._unwritten += departures
            del self.departures[: len(departures)]

    def let_releases_return(self) -> None:
        self.ledger.table.to_wake += self._unwritten
        self._unwritten = []

    def wake_callers(self) -> None:
        table = self.ledger.table
        self.last_woken = len(table.to_wake)
        wake(table.to_wake)
        table.to_wake = []

    def _find_pipeline(self, now: float) -> Pipeline | None:
        if not self.ledger.is_busy(now):
            self.let_releases_return()
            return None
        address = self._asked_to or self._network.topology.route(self.codec.keys[0])
        node = self._network.node_at(address, now)
        self.is_cut_off = node.failure is not None
        if node.failure:
            self._asked_to = None
            self.ledger.stay_failed(node.failure, now)
            self.let_releases_return()
        elif node.pipeline:
            node.pipeline.attach(self)
            self.ledger.availability.server_started = node.pipeline.connection.server_started
        return self.pipeline

    def on_time(self, now: float) -> None:
        self.ledger.on_time(now)
        if self._unwritten and now >= self._unwritten_since + REPLY_TIMEOUT:
            self.let_releases_return()

    def repair(self, now: float) -> None:
        self.pipeline = None
        self.ledger.repair(now)

    def disown(self, cause: str) -> None:
        """In a forked child, where the tickets are the parent's to renew and to release."""
        table = self.ledger.table
        for ticket in (*table.open, *self.arrivals):
            ticket.disown(cause)
            ticket.lost = True
        table.open, table.to_wake, self.arrivals[:] = {}, [], []
        table.unclaimed.clear()

    # What its pipeline delivers.

    def on_reply(self, batch: Batch, reply: Any, now: float) -> None:
        self.ledger.on_reply(batch, reply, now)
        if reply == ABSENT:
            self.let_releases_return()
        elif type(reply) is bytes:
            self._retry(_NO_DECISION, now)
        elif self._retries.count and (batch.first_index != 0 or not self.ledger.table.unsent):
            self._retries.count, self._last_failure = 0, ""

    def on_message(self, channel: bytes, message: bytes, now: float) -> None:
        if channel == self.codec.channel:
            self.ledger.on_hint(Hint.decode(message), now)
        elif ended := self.codec.ended_session(message):
            self.ledger.extras.report_ended(ended)

    def on_error(self, pipeline: Pipeline, batch: Batch, error: ReplyError, now: float) -> None:
        if not self.ledger.awaits(batch):
            return
        remedy, failure = classify(error)
        if remedy is Remedy.NONE:
            self.fail(failure, now, and_waiters=str(error).startswith(UNSUPPORTED))
            return
        if remedy is Remedy.LOAD_SCRIPTS:
            pipeline.load_scripts()
        elif remedy is Remedy.RECONNECT:
            pipeline.break_off(RedisFailure(str(failure)))
        elif remedy is Remedy.RETRY:
            self._paused_until = now + _MIGRATION_PAUSE
        else:
            try:
                address, is_importing = self._network.topology.redirect(
                    self.codec.keys[0], pipeline.address, str(error)
                )
            except RedisFailure as not_a_cluster:
                self.fail(not_a_cluster, now)
                return
            self._asked_to, self.pipeline = address if is_importing else None, None
        self._retry(failure, now)

    def detach(self, now: float) -> None:
        pipeline, self.pipeline = self.pipeline, None
        self.ledger.on_disconnected(now)
        if self.ledger.in_flight:
            self._retry((pipeline and pipeline.broken) or _NO_DECISION, now)
        else:
            self.ledger.restate(now)

    def _retry(self, failure: RedisFailure, now: float) -> None:
        if self._retries.is_one_too_many(now):
            self.fail(failure, now)
        else:
            self.ledger.restate(now)

    def fail(self, failure: RedisFailure, now: float, *, and_waiters: bool = False) -> None:
        if str(failure) != self._last_failure:
            log_later(logging.WARNING, "bulkhead %s is unavailable: %s", self.name, failure)
        self._last_failure = str(failure)
        self.ledger.fail(failure, now, and_waiters=and_waiters)
        self.let_releases_return()
