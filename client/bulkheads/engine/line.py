"""The connection to one Redis node, which all the sessions of its pools share."""

from __future__ import annotations

import logging
import math
from collections import deque
from typing import TYPE_CHECKING, Any

from hiredis import PushNotification, ReplyError

from bulkheads.engine.ledger import RETRY_INTERVAL, Batch
from bulkheads.pool.scripts import script
from bulkheads.transport.connection import REPLY_TIMEOUT, Connection, pack_command
from bulkheads.transport.failures import RedisFailure, classify
from bulkheads.transport.topology import Node
from bulkheads.waiting.worker import log_later

if TYPE_CHECKING:
    from bulkheads.engine.session import Session

_KEEP_DIALLING = 30.0
"""How long after its last use a failed line is redialled, so that arrivals can be answered at once."""

_ASKING = pack_command(("ASKING",))


class Line:
    """Used only under the engine's lock. It outlives its links."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.link: Connection | None = None
        self.failure: RedisFailure | None = None
        """Why Redis cannot be reached, from a failed attempt until a good one."""
        self.broken: RedisFailure | None = None
        """Set by whoever finds the link unusable. The engine's thread then hangs up."""
        self.dialling = False
        self.dial_at = 0.0
        self.wanted = -math.inf
        self._sessions: dict[bytes, Session] = {}
        # For each command in flight: its session and batch, and whether it is the batch's script.
        self._expected: deque[tuple[Session | None, Batch | None, bool]] = deque()
        self._scripts_loading = 0
        self._silence = 0.0
        self._exchange, self._restate = script("exchange"), script("restate")

    @property
    def needs_time(self) -> bool:
        return bool(self.dialling or self.failure or self._expected)

    @property
    def is_answering(self) -> bool:
        return self.link is not None and self._silence < REPLY_TIMEOUT / 2

    def send(self, link: Connection, session: Session, batch: Batch, asking: bool) -> None:
        pool, expected = session.ledger.pool, self._expected
        commands = []
        if batch.first_slot == 0:
            self._sessions[pool.channel] = session
            commands.append(pack_command(("SSUBSCRIBE", pool.channel)))
        sha = (self._exchange if batch.first_slot is None else self._restate).sha
        commands.append(
            pack_command((b"EVALSHA", sha, b"2", *pool.keys, link.server, link.neighbours, *batch.arguments))
        )
        if asking:
            commands = [part for command in commands for part in (_ASKING, command)]
        for _ in commands[1:]:
            expected.append((session, batch, False))
        expected.append((session, batch, True))
        self.write(b"".join(commands))

    def load_scripts(self) -> None:
        if not self._scripts_loading:
            for each in (self._exchange, self._restate):
                self._scripts_loading += 1
                self._expected.append((None, None, False))
                self.write(pack_command(("SCRIPT", "LOAD", each.source)))

    def write(self, data: bytes = b"") -> None:
        if self.link and not self.broken:
            try:
                self.link.send(data)
            except RedisFailure as failure:
                self.broken = failure

    def read(self, link: Connection, now: float) -> dict[Session, None]:
        """Deliver what has arrived, and return the sessions that it concerned."""
        touched: dict[Session, None] = {}
        try:
            messages = [] if self.broken else link.read()
        except RedisFailure as failure:
            self.broken = failure
            return touched
        for message in messages:
            if type(message) is PushNotification and message[0] != b"ssubscribe":
                session = self._on_push(message, now)
            else:
                self._silence = 0.0
                session, batch, is_script = self._expected.popleft()
                if session is None or batch is None:
                    self._on_script_loaded(message)
                elif type(message) is ReplyError:
                    session.on_error(self, batch, message, now)
                elif is_script:
                    session.on_reply(batch, message, now)
            if session is not None:
                touched[session] = None
        return touched

    def _on_push(self, message: Any, now: float) -> Session | None:
        kind, *content = message
        session = self._sessions.get(content[0]) if kind in (b"smessage", b"sunsubscribe") else None
        if session is None or session.line is not self:
            return None
        if kind == b"smessage":
            session.on_hint(content[1], now)
        else:
            session.detach(now)
        return session

    def _on_script_loaded(self, reply: object) -> None:
        self._scripts_loading -= 1
        if isinstance(reply, ReplyError):
            self.broken = classify(reply)[1]
            self.fail(self.broken)

    def on_time(self, elapsed: float, now: float) -> None:
        """Silence is summed from the engine's ticks, so a pause of this process is not blamed on Redis."""
        self._silence = self._silence + elapsed if self.dialling or self._expected else 0.0
        if self._silence >= REPLY_TIMEOUT and self.link:
            self.broken = self.link.timed_out()
            self.fail(self.broken)
        elif self._silence >= REPLY_TIMEOUT and not self.failure:
            self.fail(RedisFailure(f"no connection to Redis could be made in {REPLY_TIMEOUT} s"))
        elif not self.dialling and now > self.wanted + _KEEP_DIALLING:
            self.failure = None

    def on_dialled(self, result: Connection | RedisFailure, now: float) -> None:
        self.dialling, self._silence, self.dial_at = False, 0.0, now + RETRY_INTERVAL
        if isinstance(result, RedisFailure):
            self.fail(result)
            return
        if self.failure:
            log_later(logging.INFO, "reached Redis at %s again", result.address)
        self.link, self.failure = result, None

    def interrupt(self) -> None:
        """The stream may have been left in the middle of a message."""
        if self.link:
            self.broken = RedisFailure("an exchange with Redis was interrupted")

    def fail(self, failure: RedisFailure) -> None:
        if not self.failure:
            log_later(logging.WARNING, "%s", failure)
        self.failure = failure

    def hang_up(self, now: float) -> None:
        if self.link:
            self.link.close()
        self.link = self.broken = None
        self._expected.clear()
        self._scripts_loading, self._silence = 0, 0.0
        sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            if session.line is self:
                session.detach(now)
