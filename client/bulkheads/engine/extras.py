"""What a batch carries only now and then. pool/lua/modules/extras.lua reads it."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from bulkheads.errors import Reason
from bulkheads.pool.messages import BATCH_SIZE
from bulkheads.spec import DURATION_BOUNDS, parse_duration
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import Ticket

_MOST_PAUSES_REMEMBERED = 10_000
_LONGEST_PAUSE = parse_duration("maxPause", DURATION_BOUNDS["maxPause"][1])


class _Pause(NamedTuple):
    began: float
    seconds: float

    def end(self, max_pause: float) -> float:
        return self.began + min(self.seconds, max_pause)

    def age_and_length(self, now: float) -> tuple[int, int]:
        """In microseconds."""
        return round((now - self.began) * 1e6), round(self.seconds * 1e6)


class Extras:
    def __init__(self) -> None:
        self.unsent: dict[str, Any] = {}
        self.pauses: dict[str | None, _Pause] = {}
        """Those that this process asked for, by their keys. Redis may lose them."""

    def tally(self, name: str) -> None:
        tallies = self.unsent.setdefault("tallies", {})
        tallies[name] = tallies.get(name, 0) + 1

    def report_ended(self, session: str) -> None:
        """The process behind another session is known to have ended."""
        self.unsent.setdefault("ended", []).append(session)

    def ask_for_full_reply(self) -> None:
        self.unsent["report"] = True

    def settle(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        """For a call that has no ticket in the pool. It is sent once, so a fault leaves the estimate."""
        call = ticket.call
        settlement = [False if call.key is None else call.key, call.cost, ticket.charged_at, real]
        self.unsent.setdefault("settled_late", []).append(settlement)

    def defer(self, call: Call, seconds: float | None) -> None:
        """It is sent once. If it is lost, the pool only misses that job until it comes back."""
        if seconds is None:
            self.tally(Reason.TIMEOUT.value)
        elif call.job:
            deferral = [
                call.job.place,
                False if call.key is None else call.key,
                call.priority,
                round(seconds * 1e6),
            ]
            self.unsent.setdefault("deferred", []).append(deferral)

    def pause(self, key: str | None, seconds: float, max_pause: float, now: float) -> None:
        """No pause shortens another. The pool cuts each to `maxPause`, which it knows better."""
        new, old = _Pause(now, min(seconds, _LONGEST_PAUSE)), self.pauses.pop(key, None)
        self.pauses[key] = old if old and old.end(max_pause) > new.end(max_pause) else new
        if len(self.pauses) > _MOST_PAUSES_REMEMBERED:
            del self.pauses[next(iter(self.pauses))]
        self.unsent.setdefault("pauses", {})[key] = None

    def repeat_pauses(self) -> None:
        if self.pauses:
            self.unsent["pauses"] = dict.fromkeys(self.pauses)

    def forget_ended_pauses(self, max_pause: float, now: float) -> None:
        self.pauses = {key: each for key, each in self.pauses.items() if now < each.end(max_pause)}

    def take(self, now: float) -> dict[str, Any]:
        """What goes with the next batch."""
        taken, self.unsent = self.unsent, {}
        for name in ("settled_late", "deferred"):
            if len(listed := taken.get(name, ())) > BATCH_SIZE:
                taken[name], self.unsent[name] = listed[:BATCH_SIZE], listed[BATCH_SIZE:]
        if "pauses" in taken:
            keys = (key for key in taken["pauses"] if key in self.pauses)
            taken["pauses"] = [
                [False if key is None else key, *self.pauses[key].age_and_length(now)]
                for key in islice(keys, BATCH_SIZE)
            ]
            if rest := dict.fromkeys(keys):
                self.unsent["pauses"] = rest
        return taken
