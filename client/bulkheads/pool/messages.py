"""What a process and its pool say to each other. The contracts are atop exchange.lua and restate.lua."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bulkheads.pool.identity import Identity
from bulkheads.pool.scripts import keys_of, prefix_of
from bulkheads.pool.stored_limits import decode_limits, decode_rate_names
from bulkheads.spec import Limits
from bulkheads.waiting.call import MAX_LABEL_LENGTH, PLAIN
from bulkheads.waiting.costs import UnknownRates
from bulkheads.waiting.jobs import Outlook
from bulkheads.waiting.sites import Site, describe
from bulkheads.waiting.ticket import HOLDING, SET_ASIDE, Ticket

BATCH_SIZE = 256
"""The most releases, arrivals or restated tickets in one script call."""

ABSENT = b"absent"
UNSUPPORTED = "UNSUPPORTED"
"""The code of the error from a pool that needs a feature which this version lacks."""

# The outcomes of a ticket, beside the reasons for a rejection.
ADMITTED, QUEUED, NOT_FOUND, REVOKED = b"admitted", b"queued", b"not_found", b"revoked"
OFFERED = b"offered"
"""It is admitted once the pool has answered another batch."""
AGAIN, LATER = b"again", b"later"
"""The pool has no record of it. Send it again at once, or when the recovery has ended."""
HELD = b"held"
"""Beside an arrival's outcome: a rate or a pause holds it back for so many microseconds."""
DUE = b"due"
"""It may start in so many microseconds. Redis has no timers, so its process must call then."""
OUTLOOK = b"outlook,"
"""Beside the outcome of a job's try: what follows in this word, and its place as the figure."""

Arguments = list[bytes | str | int]

Notice = tuple[int, int, bytes, int]
"""What became of a ticket: its index, the batch that brought it, the outcome, and a figure.
That is its order if it is queued, when it was charged if it is admitted, and else a wait."""

Settlement = tuple[int, int, Mapping[str, int]]
"""A ticket's index, the batch that brought it, and what it really cost."""

_MOST_SITES = 1000

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Hint(NamedTuple):
    """Notices that the pool pushed. Hints are numbered from 1 in each epoch."""

    epoch: bytes
    number: int
    limits: Limits | None
    notices: list[Notice]

    @classmethod
    def decode(cls, message: bytes) -> Hint:
        head, _, lines = message.partition(b"\n")
        epoch, number, spec = head.split(b" ", 2)
        limits = decode_limits(json.loads(spec)) if spec else None
        return cls(epoch, int(number), limits, decode_notices(lines))


class Reply(NamedTuple):
    """A full reply, as modules/reply.lua builds it."""

    hints: int
    """How many the pool has sent to this session in this epoch."""
    call_again: int
    """Milliseconds until the pool wants another batch, or -1."""
    wanting: int
    """The pool's waiters, and one more if calls are being turned away."""
    held_for: int
    """Milliseconds for which a rate or a pause holds up the whole queue."""
    notices: bytes
    own: list[Any]
    """What only this script returns, as its contract says."""
    revision: int = 0
    lease: int = 0
    spec: bytes = b""
    """These three come only if the session's copy of the limits is old."""


def decode_notices(lines: bytes) -> list[Notice]:
    notices = []
    for line in lines.splitlines():
        index, batch, outcome, *rest = line.split()
        notices.append((int(index, 16), int(batch), outcome, int(rest[0]) if rest else 0))
    return notices


def decode_outlook(outcome: bytes) -> Outlook:
    rounds, rate_time, hold, standstill, is_behind, is_passed_over = map(int, outcome.split(b",")[1:7])
    return Outlook(
        rounds, rate_time / 1e6, hold / 1e6, standstill / 1e6, bool(is_behind), bool(is_passed_over)
    )


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


# By the code's id, because code is slow to hash. Keeping the site keeps that id from being used again.
_site_texts: dict[tuple[int, int], tuple[bytes, Site]] = {}


def _site_text(site: Site) -> bytes:
    """It can stand inside JSON's quotes as it is, and is never taken for a JSON object."""
    identity = id(site[0]), site[1]
    if (known := _site_texts.get(identity)) is None:
        if len(_site_texts) >= _MOST_SITES:
            _site_texts.clear()
        text = describe(site)[-MAX_LABEL_LENGTH:].replace("\\", "/").encode(errors="replace")
        _site_texts[identity] = known = re.sub(rb'[\x00-\x1f"{]', b"?", text), site
    return known[0]


def _ticket_fields(ticket: Ticket) -> bytes:
    """The inside of a JSON object. It is written by hand because each call with a key needs one."""
    call = ticket.call
    fields = f'"weight":{call.weight},"priority":{call.priority}'
    if call.key is not None:
        fields += f',"key":{_to_json(call.key)}'
    if call.timeout is not None:
        fields += ',"may_wait":true' if call.timeout else ',"may_wait":false'
    if call.enclosing:
        of_own_key = 0 if call.key is None else call.enclosing_keys.get(call.key, 0)
        fields += f',"enclosing":{call.enclosing},"key_enclosing":{of_own_key}'
        fields += f',"enclosing_keys":{_to_json(call.enclosing_keys)}'
    if call.cost:
        # The names of rates need no escapes.
        fields += ',"cost":{' + ",".join([f'"{name}":{amount}' for name, amount in call.cost.items()]) + "}"
    if call.job:
        fields += f',"job":{call.job.place},"job_wait":{round((call.timeout or 0) * 1000)}'
        if call.job.only_asks:
            fields += ',"only_asks":true'
    if call.label is not None:
        return _encode(f'{fields},"label":{_to_json(call.label)}')
    return b'%b,"site":"%b"' % (_encode(fields), _site_text(ticket.site))


class SessionCodec:
    """Encodes one session's batches and decodes its messages, and keeps the limits that they last gave."""

    def __init__(self, name: str) -> None:
        self._id = os.urandom(6).hex().encode()
        self._name = name
        self.keys = keys_of(name)
        self.channel = prefix_of(name) + self._id
        self.limits: Limits | None = None
        self.lease = 0.0
        """In seconds. It is shorter than that of the limits where `maxHold` is."""
        self.epoch = b""
        """The pool's name for the last restatement. Empty while another is due."""
        self._session_field = b"s:" + self._id
        self._fields: list[bytes] = []
        self._revision = b"0"
        self._identity: Identity | None = None
        self.rate_names: frozenset[str] = frozenset()
        self._unknown_rates = UnknownRates(name)

    @property
    def identity(self) -> Identity:
        # Reading it needs descriptors, so a poor result is not kept.
        if not (self._identity and self._identity.host):
            self._identity = Identity.of_this_process()
        return self._identity

    def channels(self) -> list[bytes]:
        """Its own, for hints, and its host's, on which the pool asks whether a process has ended."""
        host = self.identity.host
        return [self.channel, prefix_of(self._name) + b"host:" + host.encode()] if host else [self.channel]

    def check_rate_names(self, cost: Mapping[str, int]) -> None:
        self._unknown_rates.warn_once(cost, self.rate_names)

    def id_of(self, ticket: Ticket) -> str:
        """As list_tickets.lua spells it."""
        return f"{self._id.decode()}{ticket.index:06x}-{ticket.batch}"

    def exchange(
        self,
        number: int,
        indexes: int,
        releases: Sequence[int],
        arrivals: Sequence[Ticket],
        settlements: Sequence[Settlement],
        extras: Mapping[str, object],
    ) -> Arguments:
        fields = self._fields
        if indexes != len(fields):
            self._resize(indexes)
            extras = {**extras, "indexes": indexes}
        if settlements:
            extras = {**extras, "settled": self._encode_settlements(settlements)}
        arguments: Arguments = [self._session_field, self.epoch, number, self._revision, len(releases)]
        for index in releases:
            arguments.append(fields[index])
        for ticket in arrivals:
            if ticket.call is PLAIN:
                arguments += fields[ticket.index], _site_text(ticket.site)
            else:
                if ticket.call.cost:
                    self.check_rate_names(ticket.call.cost)
                arguments += fields[ticket.index], b"{%b}" % _ticket_fields(ticket)
        if extras:
            arguments.append(_encode(_to_json(extras)))
        return arguments

    def restatement(
        self,
        number: int,
        tickets: Sequence[Ticket | None],
        first: int,
        settlements: Sequence[Settlement],
        now: float,
    ) -> Arguments:
        self._resize(len(tickets))
        header = {
            "identity": self.identity.encode(),
            "lease": round(self.lease * 1000),
            "revision": int(self._revision),
            "settled": self._encode_settlements(settlements),
            "indexes": len(tickets),
            "from": first,
            "to": first + BATCH_SIZE,
        }
        arguments: Arguments = [self._session_field, self.epoch, number, _to_json(header)]
        for ticket in tickets[first : first + BATCH_SIZE]:
            if ticket is not None and ticket.state is not SET_ASIDE:
                age = max(now - (ticket.since if ticket.state is HOLDING else ticket.arrived), 0)
                claim = f'"state":"{ticket.state}","born":"{ticket.batch}","order":{ticket.order}'
                claim += f',"age":{int(age * 1000)}'
                arguments += self._fields[ticket.index], b"{%b,%b}" % (claim.encode(), _ticket_fields(ticket))
        return arguments

    def decode_reply(self, values: Sequence[Any]) -> Reply:
        reply = Reply(*values)
        if reply.spec:
            spec = json.loads(reply.spec)
            self.limits, self.lease = decode_limits(spec), reply.lease / 1000
            self.rate_names = decode_rate_names(spec)
            self._revision = b"%d" % reply.revision
        return reply

    def ended_session(self, question: bytes) -> str | None:
        """Given a message from the host's channel, the session that it names, if its process has ended."""
        session, _, identity = question.partition(b" ")
        has_ended = session.isalnum() and Identity.decode(identity).has_ended_on(self.identity.host)
        return session.decode() if has_ended else None

    def _encode_settlements(self, settlements: Sequence[Settlement]) -> list[tuple[str, str, object]]:
        for _, _, cost in settlements:
            self.check_rate_names(cost)
        session = self._id.decode()
        return [(f"t:{session}{index:06x}", str(batch), cost) for index, batch, cost in settlements]

    def _resize(self, indexes: int) -> None:
        del self._fields[indexes:]
        self._fields += [b"t:%b%06x" % (self._id, index) for index in range(len(self._fields), indexes)]
