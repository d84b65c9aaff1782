"""The `permit()` blocks that are open around the running code.

Most are kept in a context variable. A generator shares its context with its consumer, who runs between its
steps and is not inside its blocks. So those are kept by frame, and count while that frame is on the stack.
"""

import contextlib
import sys
from asyncio import Task, _get_running_loop, current_task
from collections import Counter
from contextvars import ContextVar, Token
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from threading import get_ident
from types import FrameType
from typing import Any

from bulkheads.api import abandoned
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import HOLDING, Gate, Ticket

Owner = Task[Any] | int
"""The task or, outside any, the thread's id."""

_Blocks = tuple[Owner, tuple[Ticket, ...]]
"""Whose blocks they are, and their tickets, outermost first. A new task inherits its parent's."""

OpenBlock = Token[_Blocks | None] | tuple[int, Ticket]

_GENERATOR = CO_GENERATOR | CO_ASYNC_GENERATOR
_CONTEXTLIB = vars(contextlib)

_in_context: ContextVar[_Blocks | None] = ContextVar("bulkheads.blocks", default=None)
_in_generators: dict[int, tuple[Ticket, ...]] = {}
"""By the id of the generator's frame."""


def current_owner() -> Owner:
    loop = _get_running_loop()
    return (loop and current_task(loop)) or get_ident()


def enclosing(owner: Owner) -> tuple[Ticket, ...]:
    """The blocks that cannot end while the owner's running code waits."""
    blocks = _in_context.get()
    tickets = blocks[1] if blocks and blocks[0] == owner else ()
    return tickets + _in_running_generators(owner, tickets) if _in_generators else tickets


def innermost() -> Ticket | None:
    blocks = _in_context.get()
    tickets = blocks[1] if blocks else ()
    if _in_generators:
        tickets += _in_running_generators(current_owner(), tickets)
    return tickets[-1] if tickets else None


def count_enclosing(call: Call, gate: Gate, tickets: tuple[Ticket, ...]) -> Call:
    """The same call, knowing how many of the gate's slots these blocks hold."""
    calls = [each.call for each in tickets if each.gate is gate and each.state is HOLDING and each.holder]
    if not calls:
        return call
    by_key: Counter[str] = Counter()
    for outer in calls:
        if outer.key is not None:
            by_key[outer.key] += outer.weight
    return call.within(sum(outer.weight for outer in calls), by_key)


def open_block(ticket: Ticket, owner: Owner, outer: tuple[Ticket, ...], frame: FrameType | None) -> OpenBlock:
    """`frame` is the one that entered the permit. With None, the block must be closed before any `yield`."""
    is_unusual = frame and (frame.f_code.co_flags & _GENERATOR or frame.f_globals is _CONTEXTLIB)
    if is_unusual and (generator := _generator_around(frame)):
        _in_generators[id(generator)] = (*_in_generators.get(id(generator), ()), ticket)
        is_async = generator.f_code.co_flags & CO_ASYNC_GENERATOR
        abandoned.watch_block(ticket, owner if is_async and not isinstance(owner, int) else None)
        return id(generator), ticket
    return _in_context.set((owner, (*outer, ticket)))


def close_block(block: OpenBlock) -> None:
    if isinstance(block, tuple):
        _remove_from_generator(*block)
        abandoned.forget(block[1])
        return
    try:  # noqa: SIM105 - suppress() is slow for a path that every call takes
        _in_context.reset(block)
    except ValueError:
        pass  # The block ended in another context than it began in.


def forget(ticket: Ticket) -> None:
    """For a block that will never be closed."""
    abandoned.forget(ticket)
    for frame_id, tickets in list(_in_generators.items()):
        if ticket in tickets:
            _remove_from_generator(frame_id, ticket)


def _remove_from_generator(frame_id: int, ticket: Ticket) -> None:
    if others := tuple(each for each in _in_generators.pop(frame_id, ()) if each is not ticket):
        _in_generators[frame_id] = others


def _generator_around(frame: FrameType | None) -> FrameType | None:
    """The generator whose block it really is, if any. One that contextlib drives is itself a `with` block."""
    while frame:
        is_generator = frame.f_code.co_flags & _GENERATOR
        is_driven = is_generator and frame.f_back and frame.f_back.f_globals is _CONTEXTLIB
        if not (is_driven or frame.f_globals is _CONTEXTLIB):
            return frame if is_generator else None
        frame = frame.f_back
    return None


def _in_running_generators(owner: Owner, known: tuple[Ticket, ...]) -> tuple[Ticket, ...]:
    # What is below a task on the stack belongs to whoever runs its loop.
    root = getattr(owner.get_coro(), "cr_frame", None) if not isinstance(owner, int) else None
    found: tuple[Ticket, ...] = ()
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not root:
        if tickets := _in_generators.get(id(frame)):
            found = tickets + found
        frame = frame.f_back
    return tuple(ticket for ticket in found if ticket not in known) if found else found
