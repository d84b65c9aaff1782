"""For users' own tests: run every `Bulkhead` in this process, with no Redis, and make it fail on demand."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self, Unpack

from bulkheads.api import backends
from bulkheads.api.client import declared_name, default_namespace
from bulkheads.api.local_bulkhead import LocalBulkhead, LocalLimits
from bulkheads.errors import BulkheadNotFoundError, BulkheadUnavailableError, Reason
from bulkheads.local.gate import LocalGate
from bulkheads.local.rules import LocalPool
from bulkheads.runtime.threads import notifier
from bulkheads.spec import Duration, Limits, check_seconds, split_name
from bulkheads.status import Status
from bulkheads.waiting.instant_gate import InstantGate
from bulkheads.waiting.ticket import DONE, NEW, UNCOUNTED, Gate, Ticket
lazy from bulkheads.manifests import read_manifests

__all__ = ["Overload", "SeenCall", "StandIn", "StandIns"]

_CALLBACK_TIMEOUT = 5.0
_OUTAGE = "the test has made Redis unavailable"
_TIMED_REASONS = (Reason.RATE, Reason.KEY_RATE, Reason.PAUSED)
_USUAL_RETRY_AFTER = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class SeenCall:
    """A call that a stand-in was asked to admit, with its options."""

    key: str | None
    weight: int
    priority: int
    cost: Mapping[str, int]
    label: str | None
    settled: Mapping[str, int] | None
    """What it really cost, if its caller has said."""


@dataclass(frozen=True, slots=True)
class Overload:
    """A report that was made with `permit.overloaded()`."""

    retry_after: float = 0.0
    """The seconds that it asked for, or 0."""
    key: str | None = None
    """The call's key, if it was only for that one."""


class StandIns:
    """Inside its `with` block, each `Bulkhead` runs on the stand-in of its name, or is not found.

    That includes those made earlier, and those with a `client=`. The `local_bulkheads` fixture is one.
    """

    def __init__(self) -> None:
        self._declared: dict[str, StandIn] = {}
        self._backend = _StandInBackend(self)
        self._depth = 0

    def __enter__(self) -> Self:
        self._depth += 1
        backends.add_override(self._backend)
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        backends.remove_override(self._backend)

    def declare(
        self, name: str, max_parallelization: int, max_queueing: int = 0, **limits: Unpack[LocalLimits]
    ) -> StandIn:
        """Make `name` or `namespace/name` exist, or replace its limits. The options are LocalBulkhead's."""
        checked = LocalBulkhead(max_parallelization, max_queueing, **limits).status().limits
        return self._set(_qualified(name), checked)

    def load(self, *paths: str | os.PathLike[str], namespace: str | None = None) -> None:
        """Declare the Bulkheads in YAML files or directories. `namespace` is for those that give none.

        Raises ValueError for what the CRD would refuse.
        """

        for name, limits in read_manifests(paths, namespace or default_namespace()).limits.items():
            self._set(name, limits)

    def __getitem__(self, name: str) -> StandIn:
        """The stand-in that `Bulkhead(name)` runs on."""
        if stand_in := self._find(_qualified(name)):
            return stand_in
        raise KeyError(f"{name} is not declared. {self._describe()}")

    def _set(self, name: str, limits: Limits) -> StandIn:
        if not self._depth:
            raise RuntimeError("StandIns has no effect outside its `with` block")
        if name not in self._declared:
            self._declared[name] = StandIn(name)
            backends.forget_gates()
        stand_in = self._declared[name]
        stand_in._local_gate.resize({each.name: getattr(limits, each.name) for each in fields(limits)})
        return stand_in

    def _find(self, name: str) -> StandIn | None:
        declared = declared_name(name, self._declared)
        return self._declared[declared] if declared else None

    def _describe(self) -> str:
        return f"This test has declared: {', '.join(self._declared) or 'nothing'}. Use declare() or load()."


class _StandInBackend:
    def __init__(self, stand_ins: StandIns) -> None:
        self._stand_ins = stand_ins

    def gate(self, name: str) -> Gate:
        stand_in = self._stand_ins._find(name)
        return stand_in._local_gate if stand_in else InstantGate(name, partial(self._not_found, name))

    def status(self, name: str) -> Status:
        if stand_in := self._stand_ins._find(name):
            return stand_in._pool.staged_status(stand_in.status())
        raise self._not_found(name)

    def _not_found(self, name: str) -> BulkheadNotFoundError:
        error = BulkheadNotFoundError(name)
        error.add_note(self._stand_ins._describe())
        return error


class StandIn(LocalBulkhead):
    """The LocalBulkhead behind a name. Permits taken from it count as other pods' would."""

    def __init__(self, name: str) -> None:
        super().__init__(0, name=name)
        self._pool = _StagedPool(name, Limits(0))
        self._local_gate = LocalGate(self._pool)

    @property
    def calls(self) -> list[SeenCall]:
        """Every call so far, refused ones too, in the order of their arrival."""
        return [
            SeenCall(
                key=ticket.call.key,
                weight=ticket.call.weight,
                priority=ticket.call.priority,
                cost=dict(ticket.call.cost),
                label=ticket.call.label,
                settled=ticket.settled,
            )
            for ticket in list(self._pool.seen)
        ]

    @property
    def overloads(self) -> list[Overload]:
        """Every report of overload so far."""
        return list(self._pool.overloads)

    def full(
        self, reason: Reason | str | None = None, *, retry_after: Duration | None = None
    ) -> AbstractContextManager[None]:
        """In this block, every slot and queue place is taken, so arrivals are rejected at once.

        `reason` picks another rejection: "timeout" gives BulkheadTimeoutError without the wait.
        `retry_after` is the error's. Left out, it is 1 s for a rate or a pause, and otherwise None.
        """
        reason = None if reason is None else Reason(reason)
        if retry_after is None and reason in _TIMED_REASONS:
            retry_after = _USUAL_RETRY_AFTER
        seconds = None if retry_after is None else check_seconds("retry_after", retry_after)
        return self._staged(is_full=True, reason=reason, retry_after=seconds)

    def unavailable(self, *, misconfigured: bool = False) -> AbstractContextManager[None]:
        """In this block, Redis is down: `when_unavailable` decides arrivals, and the rest stay as they are.

        With `misconfigured`, it is as if the password were wrong, and nothing is let through.
        """
        return self._staged(is_down=True, misconfigured=misconfigured)

    def lose_permits(self) -> int:
        """Revoke all that is held, and return how many permits that was. `on_lost` has run by then."""
        revoked: list[Ticket] = []
        self._local_gate.run(self._pool.revoke_all, revoked)
        notifier.wait_until_idle(_CALLBACK_TIMEOUT)
        return len(revoked)

    def status(self) -> Status:
        """The calls that really hold and wait, even while it is full or unavailable."""
        return super().status()

    @contextmanager
    def _staged(self, **faults: object) -> Iterator[None]:
        before = {name: getattr(self._pool, name) for name in faults}
        self._local_gate.run(self._pool.stage, faults)
        try:
            yield
        finally:
            self._local_gate.run(self._pool.stage, before)


class _StagedPool(LocalPool):
    is_full = is_down = misconfigured = False
    reason: Reason | None = None
    retry_after: float | None = None

    def __init__(self, name: str, limits: Limits) -> None:
        super().__init__(name, limits)
        self._held: list[Ticket] = []
        """The calls that wait for an outage to end."""
        self.seen: dict[Ticket, None] = {}
        self.overloads: list[Overload] = []

    def stage(self, faults: dict[str, object]) -> None:
        vars(self).update(faults)
        self.rebuild()  # Serves those who waited through an outage.
        held, self._held = self._held, []
        for ticket in held:
            if ticket.state is NEW:
                self.arrive(ticket)
            if ticket.is_set:
                self.to_wake.append(ticket)

    def arrive(self, ticket: Ticket) -> None:
        call, observes = ticket.call, self.limits.mode == "Observe"
        self.seen[ticket] = None
        if self.is_down:
            self._arrive_in_outage(ticket, observes)
        elif not self.is_full:
            super().arrive(ticket)
        elif observes:
            self._over_limit += 1
            self._admit(ticket)
            ticket.is_set = True
        else:
            full = Reason.KEY_FULL if call.weight > self._key_room(call) else Reason.FULL
            self._refuse(ticket, self.reason or self._never_fits(call) or self._sheds(call) or full)
            if ticket.error and self.retry_after:
                ticket.error.retry_after = self.retry_after

    def pause(self, key: str | None, seconds: float) -> None:
        self.overloads.append(Overload(seconds, key))
        super().pause(key, seconds)

    def revoke_all(self, revoked: list[Ticket]) -> None:
        revoked += self.holders()
        for ticket in revoked:
            self._take_back(ticket, "it was revoked")
        self._serve_waiters()

    def staged_status(self, real: Status) -> Status:
        if self.is_down:
            raise self._unavailable()
        if not self.is_full:
            return real
        if self.reason in _TIMED_REASONS:
            return replace(real, paused_for=self.retry_after or 0.0) if self.reason is Reason.PAUSED else real
        in_use = max(real.in_use, real.max_parallelization)
        queued = max(real.queued, real.max_queueing if real.limits.mode == "Enforce" else 0)
        return replace(real, in_use=in_use, queued=queued, peak_in_use=max(real.peak_in_use, in_use))

    def _arrive_in_outage(self, ticket: Ticket, observes: bool) -> None:
        if ticket.waits_out_outages and not (observes or self.misconfigured):
            self._held.append(ticket)
            self.deadlines.add(ticket, self.limits.queue_timeout)
            self.due = min(self.due, self.deadlines.first)
        else:
            ticket.error, ticket.state = self._unavailable(), UNCOUNTED if observes else DONE
            ticket.is_set = True

    def _refuse(self, ticket: Ticket, reason: Reason) -> None:
        if ticket in self._held:
            ticket.error, ticket.state = self._unavailable(), DONE
            self.to_wake.append(ticket)
        else:
            super()._refuse(ticket, reason)

    def _serve_waiters(self) -> None:
        if not self.is_down:
            super()._serve_waiters()

    def _unavailable(self) -> BulkheadUnavailableError:
        return BulkheadUnavailableError(self.name, _OUTAGE, self.misconfigured)


def _qualified(name: str) -> str:
    namespace, short_name = split_name(name)
    return f"{namespace or default_namespace()}/{short_name}"
