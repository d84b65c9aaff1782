"""Permits of several bulkheads for one block."""

import math
import sys
from collections.abc import Iterator
from copy import copy
from time import monotonic
from types import FrameType

from bulkheads.api.permit import AcquiredPermit, Permit
from bulkheads.engine.gate import RedisGate
from bulkheads.spec import Duration, check_seconds
from bulkheads.waiting.call import Call

# A timeout of 0 means "do not queue". A call whose time has run out must get a timeout, and not a rejection.
_SHORTEST_WAIT = 0.001


def all_of(*permits: Permit, timeout: Duration | None = None) -> AllOf:
    """Take the permits for one `with` or `async with` block, which gets them in the order given.

    Every caller takes them in the order of their bulkheads' names, so no two wait for each other. If one is
    refused, the others are given back, and its error is raised. `timeout` is the seconds to wait for them
    all, in place of each `queueTimeout`. A permit's own `timeout` still bounds the wait for that permit.
    """
    for permit in permits:
        if isinstance(permit, AcquiredPermit):
            raise TypeError("all_of() must take each permit itself: give it permit(), not acquire()")
        if not isinstance(permit, Permit):
            raise TypeError(
                f"each argument of all_of() must be a bulkhead's permit(), not {type(permit).__name__}"
            )
    if len(set(permits)) < len(permits):
        raise ValueError("all_of() was given one permit twice: call permit() again for each")
    return AllOf(permits, None if timeout is None else check_seconds("timeout", timeout))


class AllOf:
    """What `all_of` returns."""

    __slots__ = ("_nested", "_permits", "_timeout")

    def __init__(self, permits: tuple[Permit, ...], timeout: float | None) -> None:
        self._permits, self._timeout = permits, timeout
        self._nested = permits
        """The same permits as their blocks now enclose each other, outermost first."""

    # Taking them. Each is nested in those before it, which matters for two of one bulkhead.

    def __enter__(self) -> tuple[Permit, ...]:
        self._check_unused()
        try:
            for permit in self._in_turn():
                permit.__enter__()
            return self._begin_body(sys._getframe(1))
        except BaseException:
            self._give_up()
            raise

    async def __aenter__(self) -> tuple[Permit, ...]:
        self._check_unused()
        try:
            for permit in self._in_turn():
                await permit.__aenter__()
            return self._begin_body(sys._getframe(1))
        except BaseException:
            self._give_up()
            raise

    def _check_unused(self) -> None:
        """Before anything is taken, so that a failure gives up no permit that another block holds."""
        if not all(permit._entries for permit in self._permits):
            raise RuntimeError("a permit is for one block: call permit() again for each")

    def _in_turn(self) -> Iterator[Permit]:
        """Each permit when its turn comes, with what is then left of the timeout."""
        began = monotonic()
        self._nested = tuple(sorted(self._permits, key=_turn))
        for permit in self._nested:
            if self._timeout is not None:
                left = self._timeout and max(began + self._timeout - monotonic(), _SHORTEST_WAIT)
                permit._call = _waiting_at_most(left, permit._call)
            yield permit
            permit._postpone_body()

    def _begin_body(self, frame: FrameType) -> tuple[Permit, ...]:
        """The one moment at which every permit's work begins. Until now, the earlier ones only waited."""
        for permit in reversed(self._nested):
            permit._close_block()
            permit._check_still_held()
        # From here on they nest as if the caller had written `with first, second:`.
        self._nested = self._permits
        for permit in self._permits:
            permit._begin_postponed_body(frame)
        return self._permits

    # Giving them back.

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            for permit in reversed(self._nested):
                permit.__exit__(kind, error, traceback)
        except BaseException:
            self._give_up()
            raise

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            for permit in reversed(self._nested):
                await permit.__aexit__(kind, error, traceback)
        except BaseException:
            self._give_up()
            raise

    def _give_up(self) -> None:
        for permit in reversed(self._nested):
            permit._give_up()


def _turn(permit: Permit) -> tuple[str, str, str]:
    """Where a permit comes in the one order that all callers follow, in all processes."""
    gate = permit._source._gate()
    # A name may repeat, on another Redis or among local bulkheads, which only this process can take.
    home = gate.address if isinstance(gate, RedisGate) else f"local {id(gate)}"
    return gate.name, home, permit._call.key or ""


def _waiting_at_most(seconds: float, call: Call) -> Call:
    bounded = copy(call)
    bounded.timeout = min(math.inf if call.timeout is None else call.timeout, seconds)
    return bounded
