"""The pools, and the calls that each worker makes on them."""

import math
from typing import NamedTuple

NAMESPACE = "default"
LEASE = 5
QUEUE_TIMEOUT = 3
KEYS = range(6)
PAUSE = 0.6
"""The seconds of each pause that a body asks for."""


def _rate(name, limit, per, **burst):
    return {"name": name, "limit": limit, "per": f"{per}s", **burst}


class Pool(NamedTuple):
    name: str
    sizes: tuple[int, ...]
    """The values of maxParallelization that resizes choose from. It starts with the first."""
    key_sizes: tuple[int, ...]
    queue_sizes: tuple[int, ...]
    threads: int
    tasks: int
    holds: tuple[float, ...]
    """Bodies last one of these many seconds."""
    weights: tuple[int, ...] = (1,)
    timeouts: tuple[float | None, ...] = (None, None, None, None, None, 0, 0.005, 0.5, 8, math.inf)
    while_draining: tuple[str, ...] = ("Shed", "Queue")
    key_queue_sizes: tuple[int, ...] = (20, 3)
    cancelled_share: float = 0.05
    """The share of its tasks' calls that are cancelled."""
    nesting_callers: int = 0
    """So many more threads, and as many tasks, make a second call inside each body."""
    steady: bool = False
    """Whether its progress is checked. Any free slot must suit any waiter, so it has no keys or weights."""
    extra_fields: dict[str, tuple] = {}  # noqa: RUF012
    extra_key_fields: dict[str, tuple] = {}  # noqa: RUF012
    """The values to choose from, for more fields of the spec and of its perKey. None leaves a field out."""
    tokens: tuple[int, ...] = ()
    """Calls cost one of these in the rate of that name. Their bodies settle, and now and then pause."""

    def choose_spec(self, choose):
        spec = {
            "maxParallelization": choose(self.sizes),
            "maxQueueing": choose(self.queue_sizes),
            "whileDraining": choose(self.while_draining),
            "queueTimeout": f"{QUEUE_TIMEOUT}s",
            "lease": f"{LEASE}s",
            **_choose_fields(self.extra_fields, choose),
        }
        if self.key_sizes:
            spec["perKey"] = {
                "maxParallelization": choose(self.key_sizes),
                "maxQueueing": choose(self.key_queue_sizes),
                **_choose_fields(self.extra_key_fields, choose),
            }
        return spec

    def choose_call(self, random):
        """(key, weight, priority, timeout, hold)"""
        timeout = random.choice(self.timeouts)
        # Only the top priority is sure of its turn, so only it may wait for ever.
        priority = 0 if not self.key_sizes else 5 if timeout == math.inf else random.choice((0, 0, 0, 1, -1))
        key = random.choice(KEYS) if self.key_sizes else 0
        return key, random.choice(self.weights), priority, timeout, random.choice(self.holds)

    def choose_settlement(self, random, estimate):
        """The tokens that a call turns out to cost, or None if it does not say."""
        return random.choice((None, None, None, estimate // 3, estimate // 3, 0, estimate, estimate + 5))

    def choose_pause(self, random):
        """The scope of the pause that a body asks for, or None."""
        return random.choices((None, "key", "bulkhead"), (600, 12, 1))[0]


def _choose_fields(choices, choose):
    chosen = {name: choose(values) for name, values in choices.items()}
    return {name: value for name, value in chosen.items() if value is not None}


# Every pool has more callers than slots, so that it is full, and one admission too many shows.
POOLS = (
    Pool("brief", (64, 96, 48, 32), (), (200, 200, 100), threads=4, tasks=36, holds=(0, 0, 0.001, 0.004)),
    Pool(
        "tenants",
        (12, 20, 8, 3, 0),
        (3, 4, 2, 1),
        (60, 60, 10, 0),
        threads=3,
        tasks=10,
        holds=(0, 0.002, 0.01, 0.01, 0.05),
        weights=(1, 1, 1, 2, 3),
        extra_fields={"order": ("FairShare", None)},
        extra_key_fields={
            "overrides": (
                [{"key": "1", "maxParallelization": 6, "share": 3}, {"key": "2", "maxParallelization": 1}],
                [{"key": "2", "maxParallelization": 5, "maxQueueing": 2}, {"key": "3", "share": 10}],
                None,
            )
        },
    ),
    # These outlast faults, and some a whole lease.
    Pool(
        "long",
        (8, 12, 5),
        (2, 3),
        (30, 4),
        threads=2,
        tasks=3,
        holds=(0.05, 0.05, 0.2, 0.5, 1, 3, 7),
        weights=(1, 1, 1, 2),
    ),
    # One worker's callers can fill it. Its bodies are long beside a hand-off and short beside a fault, and it
    # has slots to spare when several workers have a fault at once.
    Pool("steady", (40, 48, 32), (), (400,), threads=3, tasks=52, holds=(0.1, 0.13, 0.17, 0.2), steady=True),
    # Its rates are scarce even on a slow machine. Its waits are short beside their periods, so the witness
    # can tell which windows a start was in. A large burst shows a pool that has forgotten what it spent.
    Pool(
        "metered",
        (16, 24, 4),
        (4, 8),
        (60, 60, 10),
        threads=1,
        tasks=3,
        holds=(0, 0.002, 0.01, 0.05),
        weights=(1, 1, 1, 2),
        extra_fields={
            "rates": (
                [_rate("requests", 160, 4, burst=160), _rate("tokens", 6_000, 6, burst=2_000)],
                [_rate("requests", 240, 4), _rate("tokens", 9_000, 6)],
                [_rate("requests", 400, 4), _rate("tokens", 4_000, 6)],
                [_rate("tokens", 4_000, 6, burst=4_000)],
                [_rate("requests", 500, 10, burst=250), _rate("tokens", 9_000, 6)],
                None,
            ),
            "order": ("FairShare", None),
            "maxPause": (None, None, "200ms"),
        },
        extra_key_fields={
            "rates": (
                [_rate("requests", 60, 5)],
                [_rate("requests", 40, 5, burst=40)],
                [_rate("requests", 60, 5), _rate("tokens", 800, 5, burst=200)],
                None,
            ),
            "overrides": (
                [{"key": "1", "share": 3}, {"key": "2", "rates": [_rate("requests", 30, 5, burst=10)]}],
                [{"key": "1", "maxParallelization": 2, "rates": []}, {"key": "3", "share": 2}],
                None,
            ),
        },
        tokens=(3, 15, 15, 30, 60),
    ),
)
