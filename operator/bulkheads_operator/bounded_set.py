"""How the operator remembers pods in a fixed amount of memory."""

import threading
from collections import OrderedDict


class BoundedSet:
    """A thread-safe set that drops its oldest member when it is full."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._members: OrderedDict[str, None] = OrderedDict()

    def __contains__(self, member: str) -> bool:
        with self._lock:
            return member in self._members

    def add(self, member: str) -> None:
        with self._lock:
            self._members[member] = None
            if len(self._members) > self._capacity:
                self._members.popitem(last=False)
