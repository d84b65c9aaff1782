"""The pools, and the calls that each worker makes on them."""

import math
from typing import NamedTuple

NAMESPACE = "default"
LEASE = 5
QUEUE_TIMEOUT = 3
KEYS = range(6)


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

    def choose_spec(self, choose):
        spec = {
            "maxParallelization": choose(self.sizes),
            "maxQueueing": choose(self.queue_sizes),
            "whileDraining": choose(self.while_draining),
            "queueTimeout": f"{QUEUE_TIMEOUT}s",
            "lease": f"{LEASE}s",
        }
        if self.key_sizes:
            spec["perKey"] = {
                "maxParallelization": choose(self.key_sizes),
                "maxQueueing": choose(self.key_queue_sizes),
            }
        return spec

    def choose_call(self, random):
        """(key, weight, priority, timeout, hold)"""
        timeout = random.choice(self.timeouts)
        # Only the top priority is sure of its turn, so only it may wait for ever.
        priority = 0 if not self.key_sizes else 5 if timeout == math.inf else random.choice((0, 0, 0, 1, -1))
        key = random.choice(KEYS) if self.key_sizes else 0
        return key, random.choice(self.weights), priority, timeout, random.choice(self.holds)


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
)
