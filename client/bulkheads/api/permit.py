"""The right to run."""

import math
from asyncio import Task, _get_running_loop, current_task, get_running_loop
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from sys import _getframe
from threading import get_ident
from time import monotonic
from types import FrameType
from typing import Any, Literal, NoReturn, Self

from bulkheads.api import blocked_loops, blocks, reports
from bulkheads.api.leaks import PermitReference, on_dropped
from bulkheads.api.policy import PermitSource
from bulkheads.errors import BulkheadError, BulkheadUnavailableError
from bulkheads.runtime.threads import notifier
from bulkheads.spec import Duration, check_choice, check_cost, check_seconds
from bulkheads.telemetry import hooks
from bulkheads.waiting.call import Call
from bulkheads.waiting.signals import Signal
from bulkheads.waiting.sites import Site
from bulkheads.waiting.ticket import HOLDING, UNCOUNTED, Gate, Ticket

# A body that begins within so many seconds of its grant is no later than any call's may be.
_LATE = 0.02


def current_permit() -> Permit | None:
    """The permit of the innermost `permit()` block or guarded function around the caller, if any."""
    ticket = blocks.innermost()
    permit = ticket and ticket.holder and ticket.holder()
    return permit if isinstance(permit, Permit) else None


class Permit:
    """One call's slots in a bulkhead. `with` or `async with` takes them and gives them back.

    A permit that is dropped while it is held is released, with a warning in the log.
    """

    __slots__ = (
        "__weakref__",
        "_block",
        "_call",
        "_entries",
        "_has_run",
        "_owner",
        "_site",
        "_source",
        "_ticket",
    )

    _owner: blocks.Owner
    _is_block = True

    def __init__(self, source: PermitSource, call: Call, site: Site) -> None:
        self._source, self._call, self._site = source, call, site
        # Popping is atomic, so only one of two threads that enter at once can get in.
        self._entries = [True]
        self._ticket: Ticket | None = None
        self._block: blocks.OpenBlock | None = None
        self._has_run = False

    @property
    def id(self) -> str:
        """The id that `bulkheads holders` shows, and `bulkheads revoke` takes."""
        ticket = self._granted_ticket("has no id")
        return ticket.gate.id_of(ticket)

    @property
    def lost(self) -> bool:
        """Whether the slots may have gone to somebody else. Once true, it stays true."""
        ticket = self._ticket
        if ticket and self.counted:
            ticket.gate.expiry(ticket)
        return ticket is not None and ticket.lost

    @property
    def counted(self) -> bool:
        """Whether the bulkhead counts it now. False for a call that `when_unavailable` let through."""
        ticket = self._ticket
        return ticket is not None and ticket.holder is not None and ticket.state is HOLDING

    @property
    def expires_in(self) -> float:
        """Seconds until it is lost to `maxHold`, or to its lease if no renewal gets through. 0 once lost."""
        ticket = self._ticket
        expiry = ticket.gate.expiry(ticket) if ticket and self.counted else math.inf
        return 0.0 if ticket and ticket.lost else max(expiry - monotonic(), 0.0)

    def __repr__(self) -> str:
        is_open = self._ticket is not None and self._ticket.holder is not None
        return (
            f"<Permit of {self._source.name}: {'lost' if self.lost else 'open' if is_open else 'not held'}>"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a permit cannot be copied or pickled: each call takes its own")

    # What its holder learns from the dependency.

    def settle(self, cost: Mapping[str, int]) -> None:
        """Say what the call really cost, in the rates that it names. That takes effect at the release.

        After the release it takes effect at once, and only a rate that has not been settled may be named.
        """
        cost, ticket = check_cost(cost), self._granted_ticket("cannot be settled")
        earlier = ticket.settled or {}
        if ticket.holder is None and (repeated := cost.keys() & earlier):
            raise RuntimeError(f"the permit has been released, and its cost in {min(repeated)} was settled")
        if ticket.holder is None or ticket.state is not HOLDING:
            ticket.gate.settle_late(ticket, {name: cost[name] for name in cost if name not in earlier})
        ticket.settled = {**earlier, **cost}

    def overloaded(
        self, retry_after: Duration | None = None, *, scope: Literal["bulkhead", "key"] = "bulkhead"
    ) -> None:
        """Report that the dependency is overloaded. This does not block, and also works after the release.

        With `retry_after`, no call starts in any process for so many seconds, up to `maxPause`.
        `scope="key"` pauses only the calls that have this call's key.
        """
        seconds = 0.0 if retry_after is None else check_seconds("retry_after", retry_after)
        check_choice("scope", scope, ("bulkhead", "key"))
        if scope == "key" and self._call.key is None:
            raise ValueError("scope='key' pauses the call's key, but this call has no key")
        ticket = self._granted_ticket("cannot report an overload")
        gate, ticket.is_overloaded = ticket.gate, True
        key = self._call.key if scope == "key" else None
        gate.report_overload(key, seconds)
        # A call that ran through an outage tells its bulkhead too, which hears of it when Redis is back.
        if (own_gate := self._source._gate()) is not gate:
            own_gate.report_overload(key, seconds)

    def _granted_ticket(self, otherwise: str) -> Ticket:
        if self._ticket is None or not self._has_run:
            raise RuntimeError(f"a permit {otherwise} until it has been taken")
        return self._ticket

    # Taking it. The two ways differ only in how they wait.

    def __enter__(self) -> Self:
        loop = _get_running_loop()
        self._check_unused(owner := (loop and current_task(loop)) or get_ident())
        try:
            outer = blocks.enclosing(owner)
            ticket = self._enter_gate(self._source._gate(), outer)
            while True:
                if not (ticket.is_set or (blocked_loops.wait(ticket) if loop else ticket.gate.wait(ticket))):
                    raise RuntimeError("a permit cannot be taken in a signal handler or a finalizer")
                if ticket.gate.claim(ticket) and ticket.holder:
                    break
                ticket = self._try_again(ticket, outer)
            if self._is_block:
                self._block = blocks.open_block(ticket, owner, outer, _getframe(1))
            self._has_run = True
        except BaseException:
            self._give_up()
            raise
        return self

    async def __aenter__(self) -> Self:
        loop = get_running_loop()
        self._check_unused(owner := current_task(loop) or get_ident())
        try:
            outer = blocks.enclosing(owner)
            ticket = self._enter_gate(self._source._gate(), outer)
            while True:
                if not ticket.is_set and (answer := ticket.gate.wait_async(ticket, loop)):
                    await answer
                if ticket.gate.claim(ticket) and ticket.holder:
                    break
                ticket = self._try_again(ticket, outer)
            if self._is_block:
                self._block = blocks.open_block(ticket, owner, outer, _getframe(1))
            self._has_run = True
        except BaseException:
            self._give_up()
            raise
        return self

    def _check_unused(self, owner: blocks.Owner) -> None:
        if self._call.cancel_on_lost and isinstance(owner, int):
            raise RuntimeError("cancel_on_lost needs an asyncio task; in a thread, read permit.lost")
        try:
            self._entries.pop()
        except IndexError:
            raise RuntimeError("a permit is for one block: call permit() again for each") from None
        self._owner = owner

    def _enter_gate(self, gate: Gate, outer: tuple[Ticket, ...], earlier: Ticket | None = None) -> Ticket:
        call = blocks.count_enclosing(self._call, gate, outer) if outer else self._call
        ticket = Ticket(call, gate, self._source._policy.waits, self._site)
        if earlier:
            ticket.arrived = earlier.arrived
        ticket.holder = reference = PermitReference(self, on_dropped)
        reference.ticket = ticket
        self._ticket = ticket
        gate.enter(ticket)
        return ticket

    def _try_again(self, ticket: Ticket, outer: tuple[Ticket, ...]) -> Ticket:
        """For a ticket that could not be claimed. Raises, or returns the ticket to go on with."""
        if ticket.holder is None:
            raise RuntimeError("the permit was released while its caller waited for it")
        if ticket.error is None:
            # It was set aside while this caller was not running.
            ticket.is_set = False
            ticket.gate.enter(ticket)
            return ticket
        gate = self._source._policy.next_gate(ticket)
        ticket.holder = None
        if gate:
            return self._enter_gate(gate, outer, ticket)
        raise self._refusal(ticket)

    def _refusal(self, ticket: Ticket) -> BulkheadError:
        error, ticket.error = ticket.error, None
        assert error
        error.context, error.key = self._call.context, self._call.key
        reports.report_refusal(self._source, ticket, error)
        return error

    def _give_up(self) -> None:
        self._close_block()
        if (ticket := self._ticket) and ticket.holder:
            self._leave(ticket, may_wait=False)
            if hooks:
                reports.report_cancellation(self._source, ticket)

    # Holding it while its caller waits for other permits, in `all_of`.

    def _postpone_body(self) -> None:
        """If it is given back before its body begins, it costs nothing."""
        self._has_run = False
        if ticket := self._ticket:
            ticket.settled, ticket.postponed = dict.fromkeys(ticket.gate.rate_names, 0), math.inf

    def _check_still_held(self) -> None:
        if not ((ticket := self._ticket) and ticket.holder):
            raise RuntimeError("the permit was released while its caller waited for another")
        if self.lost:
            cause = "its permit was lost while the call waited for another"
            self._leave(ticket, may_wait=False)
            ticket.error = BulkheadUnavailableError(self._source.name, cause)
            raise self._refusal(ticket)

    def _begin_postponed_body(self, frame: FrameType) -> None:
        ticket = self._ticket
        assert ticket
        self._block = blocks.open_block(ticket, self._owner, blocks.enclosing(self._owner), frame)
        ticket.settled, ticket.postponed, self._has_run = None, monotonic() - ticket.since, True
        if ticket.postponed > _LATE and (names := ticket.gate.rate_names):
            # The dependency counts the call from now, so charge it again, and then refund the first charge.
            ticket.gate.settle_late(ticket, {name: 2 * self._call.cost.get(name, 1) for name in names})
            ticket.gate.settle_late(ticket, dict.fromkeys(names, 0))

    # Giving it back.

    def release(self) -> None:
        """Give the slots back, from any thread. A second call does nothing.

        If the permit is still being waited for, that wait ends with RuntimeError.
        """
        if (ticket := self._ticket) and ticket.holder:
            # An event loop must not be blocked, so there the release does not wait its turn.
            if written := self._leave(ticket, may_wait=_get_running_loop() is None):
                ticket.gate.wait(written)
            if hooks:
                self._report_release(ticket)

    async def release_async(self) -> None:
        """Like `release`, but tasks that release together share one write."""
        await self.__aexit__(None, None, None)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.release()
        self._close_block()

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self._close_block()
        if kind is GeneratorExit:
            # A coroutine that is being collected may not await.
            self.release()
        elif (ticket := self._ticket) and ticket.holder:
            written = self._leave(ticket, may_wait=True)
            try:
                if written and (write := ticket.gate.wait_async(written, get_running_loop())):
                    await write
            except BaseException:
                ticket.gate.leave(ticket, may_wait=False)
                raise
            finally:
                if hooks:
                    self._report_release(ticket)

    def _leave(self, ticket: Ticket, *, may_wait: bool) -> Signal | None:
        try:
            ticket.holder = None
            return None if ticket.state is UNCOUNTED else ticket.gate.leave(ticket, may_wait=may_wait)
        except BaseException:
            ticket.gate.leave(ticket, may_wait=False)
            raise

    def _close_block(self) -> None:
        block, self._block = self._block, None
        if block is not None:
            blocks.close_block(block)

    def _report_release(self, ticket: Ticket) -> None:
        (reports.report_run if self._has_run else reports.report_cancellation)(self._source, ticket)

    # Losing it.

    def _notice_loss(self, cause: str) -> None:
        if self._call.cancel_on_lost and not isinstance(self._owner, int):
            with suppress(RuntimeError):
                self._owner.get_loop().call_soon_threadsafe(self._cancel_task, self._owner, cause)
        notifier.submit(partial(reports.report_loss, self._source, self, self._site, cause))

    def _cancel_task(self, task: Task[Any], cause: str) -> None:
        if self._ticket and self._ticket.holder:
            task.cancel(f"the permit of bulkhead {self._source.name} was lost: {cause}")


class AcquiredPermit(Permit):
    """From `acquire()`. It may pass between threads, so it encloses nothing, and `with` only releases it."""

    __slots__ = ()

    _is_block = False

    def _take(self) -> Self:
        Permit.__enter__(self)
        self._entries.append(True)
        return self

    async def _take_async(self) -> Self:
        await Permit.__aenter__(self)
        self._entries.append(True)
        return self

    def __enter__(self) -> Self:
        self._check_unused(self._owner)
        if not (self._ticket and self._ticket.holder):
            raise RuntimeError("the permit has been released: call acquire() again")
        return self

    async def __aenter__(self) -> Self:
        return self.__enter__()
