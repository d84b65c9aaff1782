"""Calls made in uWSGI's master process, as by an application that takes a permit when it is imported.

uWSGI forks its workers without taking the interpreter's lock. If one of this library's threads has that lock
just then, no worker can ever run Python. So in the master, the threads end whenever no permit is open.
"""

import os
import sys
from collections.abc import Callable

from bulkheads.engine.engine import Engine
from bulkheads.engine.gate import RedisGate
from bulkheads.waiting.ticket import Ticket


def is_uwsgi_master() -> bool:
    uwsgi = sys.modules.get("uwsgi")
    if uwsgi is None or not hasattr(uwsgi, "worker_id"):
        return False
    return bool(uwsgi.worker_id() == 0 and uwsgi.masterpid() in (0, os.getpid()))


class PreforkGate(RedisGate):
    def __init__(self, name: str, engine: Engine, close_client: Callable[[], None]) -> None:
        super().__init__(name, engine)
        self._close_client = close_client

    def claim(self, ticket: Ticket) -> bool:
        if ticket.error:
            self._close_if_unused()
        return super().claim(ticket)

    def leave(self, ticket: Ticket, *, may_wait: bool) -> None:
        super().leave(ticket, may_wait=False)
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        engine = self._engine
        if not (engine.closing_cause or any(session.ledger.table.open for session in list(engine.active))):
            self._close_client()
            engine.join_threads()
