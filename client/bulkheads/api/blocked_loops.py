"""Warning of a blocking wait inside a coroutine, which stops every task of its event loop."""

from time import monotonic

from bulkheads.runtime import process
from bulkheads.runtime.threads import log, notifier
from bulkheads.waiting.sites import Site, describe
from bulkheads.waiting.ticket import WAITING, Ticket

_CHECK_INTERVAL = 0.1
_SLOW_ANSWER = 1.0
"""A call that is not queued blocks only until Redis answers. That is reported if it takes so many seconds."""

_waiting: set[Ticket] = set()
_reported: set[Site] = set()
_check_is_due = False


def wait(ticket: Ticket) -> bool:
    """`gate.wait`, for a thread that runs a loop. The wait may never end, so another thread watches it."""
    try:
        if ticket.site not in _reported:
            _waiting.add(ticket)
            _schedule_check()
        return ticket.gate.wait(ticket)
    finally:
        _waiting.discard(ticket)
        if ticket.order:
            _report(ticket)


def _schedule_check() -> None:
    global _check_is_due
    if _waiting and not _check_is_due:
        _check_is_due = True
        notifier.submit(_check, monotonic() + _CHECK_INTERVAL)


def _check() -> None:
    global _check_is_due
    _check_is_due = False
    for ticket in _waiting.copy():
        if ticket.state is WAITING or monotonic() - ticket.arrived > _SLOW_ANSWER:
            _waiting.discard(ticket)
            _report(ticket)
    _schedule_check()


def _report(ticket: Ticket) -> None:
    if ticket.site not in _reported:
        _reported.add(ticket.site)
        log.warning(
            "the call at %s has to wait for bulkhead %s, and blocks an event loop meanwhile: in a coroutine, "
            "use `async with`, `acquire_async()`, or guard on an `async def`",
            describe(ticket.site),
            ticket.gate.name,
        )


def _start_afresh() -> None:
    global _check_is_due
    _check_is_due = False
    _waiting.clear()


process.on_fresh_start(_start_afresh)
