"""What a pool stores at one instant, and whether its parts agree."""

import json
import math
from collections import Counter

from bulkheads.spec import MAX_PRIORITY

START = 1_800_000_000
"""Redis's clock, in seconds, when that of the processes reads 0."""

NO_KEY = b"\xfe".decode(errors="surrogateescape")


def key_of(ticket):
    return ticket.get("key", ticket.get("fair_key"))


def use_by_key(tickets):
    use = Counter()
    for ticket in tickets:
        if (key := key_of(ticket)) is not None:
            use[key] += ticket["weight"]
    return use


class Snapshot:
    def __init__(self, dump=b"[{}, {}]"):
        self.records, self.index = json.loads(dump.decode(errors="surrogateescape"))
        self.spec, self.totals = self.records.get("spec"), self.records.get("totals")
        self.is_whole = bool(self.spec) and "!" * 65 in self.index
        self.tickets = {name: record for name, record in self.records.items() if name[:2] == "t:"}
        self.holders, self.waiters = self._in_state("holding"), self._in_state("waiting")

    def key_limit(self, key):
        limits = {} if key == NO_KEY else self.spec | self.records.get(f"o:{key}", {})
        return limits.get("keyMaxParallelization", math.inf)

    @property
    def size(self):
        return self.spec.get("size", self.spec["maxParallelization"])

    @property
    def is_timed(self):
        return "rateNames" in self.spec or "pausing" in self.totals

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
        keys = set(map(key_of, (holders | waiters).values())) - {None}
        stored = self._named("k:")
        keys |= {key for key, each in stored.items() if "kept" in each}
        assert {key: each["in_use"] for key, each in stored.items()} == {key: use[key] for key in keys}
        queued = Counter(map(key_of, waiters.values()))
        assert all(each["queued"] == queued[key] for key, each in stored.items())
        for prefix, name in {"v": "by_turn", "n": "by_waiters", "h": "held", "r": "review"}.items():
            listed = {member for member in self.index if member[0] == prefix}
            assert listed == {each[name] for each in stored.values() if name in each}
        assert all(("kept" in each) == ("review" in each) for each in stored.values())

        sessions = self._named("s:")
        owners = sorted(owner for owner, session in sessions.items() for _ in range(session["tickets"]))
        assert owners == sorted(name[2:14] for name in self.tickets)
        reviews = {member for member in self.index if member[0] in "lsi"}
        assert {session["review"] for session in sessions.values()} == reviews

        if "jobs_due" in self.totals or "jobs" in self.records:
            self._check_jobs()
        eligible = self.members("e")
        assert self.totals["eligible"] == len(eligible)
        if "recheck" not in self.totals:
            fitting = list(self._eligible(queue, use))
            assert sorted(eligible + self.members("h")) == sorted(fitting)
            assert "fair" in self.spec or eligible == [name for name in fitting if name in eligible]

    def _check_jobs(self):
        jobs, backlog = self._named("j:"), self.records.get("jobs", {"count": 0, "away": 0})
        states = Counter(job["state"] for job in jobs.values())
        assert (backlog["count"], backlog["away"]) == (len(jobs), len(jobs) - states["waiting"])
        assert ("jobs" in self.records) == ("jobs_due" in self.totals)
        lines = Counter(job.get("key") for job in jobs.values() if job.get("by_key"))
        listed = Counter(member[0] for member in self.index)
        expected = [
            len(jobs),
            backlog["away"],
            len(jobs) - states["overdue"],
            lines.total(),
            states["waiting"],
        ]
        assert [listed[prefix] for prefix in "xajyw"] == expected
        assert sorted(int(member[1:9]) for member in self.index if member[0] == "c") == sorted(lines.values())

    def _place(self, name):
        priority, order = self.waiters[name]["priority"], int(self.waiters[name]["order"])
        is_nested = priority > MAX_PRIORITY
        return not is_nested, priority if is_nested else -priority, order, name

    def _eligible(self, queue, use):
        seen = set()
        for name in queue:
            key, weight = key_of(self.waiters[name]), self.waiters[name]["weight"]
            if key is None or (key not in seen and use[key] + weight <= self.key_limit(key)):
                yield name
            seen.add(key)

    def _named(self, prefix):
        return {name[2:]: record for name, record in self.records.items() if name[:2] == prefix}

    def _in_state(self, state):
        return {name: ticket for name, ticket in self.tickets.items() if ticket["state"] == state}
