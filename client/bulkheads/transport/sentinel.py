"""The primary that Sentinel names, and for how long it may be trusted.

Sentinel does not stop a primary that it has replaced, so clients must. A pool admits nobody for its first
3 s on a new primary. In that time, clients of the old one have to stop trusting it, move, and report what
they hold. So a primary is trusted for only TRUST seconds after a confirmation, of which there are two kinds:

- A Sentinel that has a quorum names it, and none names another with a higher epoch.
- No Sentinel can say, but it still hears from all its replicas. Then none of them has been promoted.
"""

import math
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any, Self

from bulkheads.transport.connection import Command, Connection, checked, parse_info
from bulkheads.transport.dial import dial_under_any_name, ignore_progress
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.sentinel_panel import Answer, Panel
from bulkheads.transport.sockets import Progress, Settings, describe
from bulkheads.transport.topology import ASK_IDENTITY, Node, Topology, closing_on_error, identify

TRUST = 2.0

_CONFIRM_INTERVAL = 0.5
_SENTINELS_TIMEOUT = 0.75
"""With the interval, this leaves time to ask about the replicas before the trust runs out."""

_USUAL_LAG = 1
"""A replica reports once a second, and its primary gives the time since then in whole seconds."""

_ASK_REPLICATION = ("INFO", "replication")


class SentinelTopology(Topology):
    confirm_interval = _CONFIRM_INTERVAL

    def __init__(self, settings: Settings, sentinels: Sequence[Settings], service: str) -> None:
        super().__init__(settings)
        self._sentinels = list(sentinels)
        self._service = service
        self._panel = Panel(sentinels, service)
        self._named: Answer | None = None
        """The answer that is followed. It outlasts the Sentinel that gave it."""
        self._replicas = 0
        """How many replicas the primary has had lately, any of which may be promoted."""
        self._has_met_a_quorum = False
        self._to_primary: Connection | None = None
        """For asking about the replicas. It is open only while no Sentinel confirms."""

    def __str__(self) -> str:
        return f"{self._service} through Sentinel at {', '.join(map(describe, self._sentinels))}"

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._settings, self._sentinels, self._service)

    def confirm(self, connection: Connection) -> None:
        with self._only_redis_failures():
            self._confirm(connection, ignore_progress)

    def close(self) -> None:
        self._panel.close()
        self._close_to_primary()

    def _connect(self, node: Node, on_progress: Progress) -> Connection:
        primary, confirmed = self._ask_sentinels(on_progress)
        dialled = monotonic()
        connection, (identity, reply) = self._dial(primary, [ASK_IDENTITY, _ASK_REPLICATION], on_progress)
        with closing_on_error(connection):
            identify(connection, identity)
            replication = parse_info(checked(reply))
            lags = self._read_replicas(connection.address, replication)
            if monotonic() > dialled + _CONFIRM_INTERVAL:
                # The dial was slow, and has used up too much of the trust.
                self._confirm(connection, on_progress)
            elif confirmed is None:
                self._trust_for_its_replicas(connection, lags, dialled)
            else:
                connection.trusted_until = confirmed + TRUST
        return connection

    def _confirm(self, connection: Connection, on_progress: Progress) -> None:
        primary, confirmed = self._ask_sentinels(on_progress)
        if describe(primary) != connection.address:
            raise RedisFailure(f"Redis at {connection.address} is no longer the primary")
        if confirmed is not None:
            connection.trusted_until = confirmed + TRUST
            self._close_to_primary()
            return
        try:
            if not (to_primary := self._to_primary) or to_primary.address != connection.address:
                self._close_to_primary()
                to_primary = self._to_primary = self._dial(primary, [], on_progress)[0]
            asked = monotonic()
            lags = self._read_replicas(connection.address, to_primary.info("replication"))
        except BaseException:
            self._close_to_primary()
            raise
        self._trust_for_its_replicas(connection, lags, asked)

    def _dial(
        self, primary: Settings, questions: Sequence[Command], on_progress: Progress
    ) -> tuple[Connection, list[Any]]:
        names = (sentinel["host"] for sentinel in self._sentinels if "host" in sentinel)
        return dial_under_any_name(primary, names, questions, on_progress)

    def _ask_sentinels(self, on_progress: Progress) -> tuple[Settings, float | None]:
        """Return the primary, and when a Sentinel with a quorum was asked about it, if one has just been."""
        began = monotonic()
        answers = self._panel.ask(_SENTINELS_TIMEOUT if self._named else math.inf, on_progress)
        # An answer that came late for the last round still tells of a failover. It confirms nothing.
        answers = [answer for answer in answers if answer.asked > began - TRUST]
        if answers:
            self._follow(max(answers, key=lambda answer: _rank(answer, answers)))
        if not self._named:
            failure = self._panel.worst_failure()
            raise RedisFailure(
                f"no Sentinel named the primary: {failure}", misconfigured=failure.misconfigured
            )

        host, port = primary = self._named.primary
        confirmations = [
            answer.asked
            for answer in answers
            if answer.has_quorum and answer.primary == primary and answer.asked >= began
        ]
        return {**self._settings, "host": host, "port": port}, max(confirmations, default=None)

    def _follow(self, best: Answer) -> None:
        # A lower epoch from a Sentinel with a quorum is believed: they may all have been set up anew.
        if best.has_quorum or not self._named or _epoch(best) >= _epoch(self._named):
            self._named = best
        if best.has_quorum and best.live_replicas is not None:
            self._replicas, self._has_met_a_quorum = best.live_replicas, True
        elif not self._has_met_a_quorum:
            # To a Sentinel that is cut off, a replica that has been promoted looks like one that is dead.
            self._replicas = max(self._replicas, best.known_replicas or 0)

    def _read_replicas(self, address: str, replication: Mapping[str, str]) -> list[int]:
        """Return the lag of each replica that is online, given INFO's section on replication."""
        if replication.get("role") != "master":
            raise RedisFailure(f"Redis at {address}, which Sentinel named, is not a primary")
        lags = []
        for name, value in replication.items():
            if name.startswith("slave") and "state=online" in value:
                fields = dict(field.split("=", 1) for field in value.split(","))
                lags.append(int(fields["lag"]))
        self._replicas = max(self._replicas, len(lags))
        return lags

    def _trust_for_its_replicas(self, connection: Connection, lags: Sequence[int], asked: float) -> None:
        # A replica that is late with its report may have been cut off since then, which shortens the trust.
        trust = TRUST - max((lag - _USUAL_LAG for lag in lags if lag > _USUAL_LAG), default=0)
        if len(lags) < self._replicas or trust <= 0:
            raise RedisFailure(
                f"Redis at {connection.address} may no longer be the primary: "
                "no Sentinel with a quorum confirms it, and it has lost touch with a replica"
            )
        connection.trusted_until = asked + trust

    def _close_to_primary(self) -> None:
        to_primary, self._to_primary = self._to_primary, None
        if to_primary:
            to_primary.close()


def _epoch(answer: Answer) -> int:
    return answer.epoch or 0


def _rank(answer: Answer, answers: Sequence[Answer]) -> tuple[int, bool, int, float]:
    """The latest failover wins. Where an ACL hides the epochs, the majority does."""
    votes = sum(other.primary == answer.primary for other in answers)
    return _epoch(answer), answer.has_quorum, votes, answer.asked
