"""What a pool stores at one instant, and whether its parts agree."""

import json
import math
from collections import Counter

from bulkheads.spec import MAX_PRIORITY

START = 1_800_000_000
"""Redis's clock, in seconds, when that of the processes reads 0."""


def use_by_key(tickets):
    use = Counter()
    for ticket in tickets:
        if "key" in ticket:
            use[ticket["key"]] += ticket["weight"]
    return use


class Snapshot:
    def __init__(self, dump="[{}, {}]"):
        self.records, self.index = json.loads(dump)
        self.spec, self.totals = self.records.get("spec"), self.records.get("totals")
        self.is_whole = bool(self.spec) and "!" * 65 in self.index
        self.tickets = {name: record for name, record in self.records.items() if name[:2] == "t:"}
        self.holders, self.waiters = self._in_state("holding"), self._in_state("waiting")

    @property
    def key_limit(self):
        return self.spec.get("keyMaxParallelization", math.inf)

    @property
    def grants(self):
        """How many there have been, counting the offers that are still open."""
        offers = (session.get("offers") for session in self._named("s:").values())
        return self.totals["admitted"] + sum(each["admitted"] for each in offers if each)

    def members(self, prefix):
        return [member[-20:] for member in self.index if member[0] == prefix]

    def check_bookkeeping(self):
        """The totals, keys, sessions and index say just what the tickets do."""
        holders, waiters = self.holders, self.waiters
        queue = sorted(waiters, key=self._place)
        assert self.totals["in_use"] == sum(ticket["weight"] for ticket in holders.values())
        assert self.totals["queued"] == len(waiters)
        assert self.members("q") == queue

        use = use_by_key(holders.values())
        keys = {ticket["key"] for ticket in (holders | waiters).values() if "key" in ticket}
        stored = self._named("k:")
        assert {key: each["in_use"] for key, each in stored.items()} == {key: use[key] for key in keys}

        sessions = self._named("s:")
        owners = sorted(owner for owner, session in sessions.items() for _ in range(session["tickets"]))
        assert owners == sorted(name[2:14] for name in self.tickets)
        reviews = {member for member in self.index if member[0] in "lsi"}
        assert {session["review"] for session in sessions.values()} == reviews

        eligible = self.members("e")
        assert self.totals["eligible"] == len(eligible)
        if "recheck" not in self.totals:
            assert eligible == list(self._eligible(queue, use))

    def _place(self, name):
        priority, order = self.waiters[name]["priority"], int(self.waiters[name]["order"])
        is_nested = priority > MAX_PRIORITY
        return not is_nested, priority if is_nested else -priority, order, name

    def _eligible(self, queue, use):
        seen = set()
        for name in queue:
            key, weight = self.waiters[name].get("key"), self.waiters[name]["weight"]
            if key is None or (key not in seen and use[key] + weight <= self.key_limit):
                yield name
            seen.add(key)

    def _named(self, prefix):
        return {name[2:]: record for name, record in self.records.items() if name[:2] == prefix}

    def _in_state(self, state):
        return {name: ticket for name, ticket in self.tickets.items() if ticket["state"] == state}
