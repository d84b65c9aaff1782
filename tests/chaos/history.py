"""What was done to the system, and when, on the clock of the witness."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

from bulkheads import Rate


@dataclass
class Size:
    """A pool's limits. They may be in force from `asked` until the next size is seen `enforced`."""

    pool: int
    cap: int
    key_cap: float
    asked: float
    enforced: float = math.inf
    rates: tuple[Rate, ...] = ()
    key_rates: tuple[Rate, ...] = ()
    own_caps: dict[int, int] = field(default_factory=dict)
    own_rates: dict[int, tuple[Rate, ...]] = field(default_factory=dict)
    """These two are of the keys that have overrides."""
    max_pause: float = math.inf

    # A key of 0 stands for the whole pool.

    def cap_of(self, key):
        return self.own_caps.get(key, self.key_cap) if key else self.cap

    def rates_of(self, key):
        return self.own_rates.get(key, self.key_rates) if key else self.rates


@dataclass
class Spell:
    """A time for which one worker had a fault."""

    pid: int
    start: float
    end: float = math.inf

    def overlap(self, start, end):
        return max(min(self.end, end) - max(self.start, start), 0)


@dataclass
class Recovery:
    """From when Redis may have lost data, until the pools were seen to admit again."""

    start: float
    end: float = math.inf


@dataclass
class History:
    sizes: list[Size] = field(default_factory=list)
    deaths: dict[int, float] = field(default_factory=dict)
    freezes: list[Spell] = field(default_factory=list)
    blocked_loops: list[Spell] = field(default_factory=list)
    network_faults: list[Spell] = field(default_factory=list)
    """Workers whose network was impaired in any way."""
    outages: list[Spell] = field(default_factory=list)
    """The parts of those in which the worker could not talk to Redis."""
    strays: list[Spell] = field(default_factory=list)
    """Workers that could not reach Sentinel, from a failover until the old primary refused writes."""
    recoveries: list[Recovery] = field(default_factory=list)
    total_outages: list[Recovery] = field(default_factory=list)
    """Redis kept its data, but no worker could reach it."""

    def spans(self, pool):
        """Each of a pool's sizes, with the last moment at which it may have been in force."""
        sizes = [size for size in self.sizes if size.pool == pool]
        ends = [later.enforced for _, later in pairwise(sizes)] + [math.inf]
        return list(zip(sizes, ends, strict=True))


def in_force(spans, start, end):
    """The sizes that may have been in force at some moment between the two."""
    return [size for size, last in spans if size.asked <= end and last >= start]
