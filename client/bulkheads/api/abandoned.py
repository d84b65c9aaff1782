"""Getting back the permits of generators that nobody will resume.

Starlette, among others, leaves the generator of a broken stream in a reference cycle. Collecting that closes
the generator and drops its permit, so all that is needed here is to prompt a collection in time.
"""

from asyncio import Task
from time import monotonic
from typing import Any
from weakref import ref

from bulkheads.api.prefork import is_uwsgi_master
from bulkheads.runtime.dropped import Watch, watcher
from bulkheads.waiting.ticket import HOLDING, Ticket

# Tasks are held weakly: a cancelled one's traceback leads to the generator.
_watches: dict[Ticket, tuple[Watch, ref[Task[Any]] | None]] = {}


def watch_steps(ticket: Ticket) -> Watch:
    """The generator keeps the result's `unread_since` up to date, which is quicker than `with`."""
    permit = ticket.holder and ticket.holder()
    if permit is None or ticket.state is not HOLDING or is_uwsgi_master():
        return Watch(watcher)  # One that nobody looks at. uWSGI's master must have no thread when it forks.
    half_a_lease = (ticket.gate.expiry(ticket) - monotonic()) / 2
    watch = watcher.add(permit, lambda: None, at_most=half_a_lease)
    _watches[ticket] = watch, None
    return watch


def watch_block(ticket: Ticket, task: Task[Any] | None) -> None:
    """For a `with` block in a generator, whose steps cannot be seen.

    An async generator is taken to be at work while its task lives. Otherwise only a long hold is suspect.
    """
    watch = watch_steps(ticket)
    if ticket not in _watches:
        return
    if task is None:
        watch.suspect_after = watch.at_most
    else:
        watch.__enter__()
        task.add_done_callback(watch.__exit__)
        _watches[ticket] = watch, ref(task)


def forget(ticket: Ticket) -> None:
    watch, reference = _watches.pop(ticket, (None, None))
    if watch is not None:
        watcher.remove(watch)
        if task := reference and reference():
            task.remove_done_callback(watch.__exit__)
