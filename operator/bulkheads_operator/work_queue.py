"""How one loop hands names to another."""

import threading
from collections.abc import Iterable


class WorkQueue:
    """A set of names: repeats merge, and the consumer takes all at once."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._filled = threading.Condition()

    def add(self, name: str) -> None:
        self.add_all([name])

    def add_all(self, names: Iterable[str]) -> None:
        with self._filled:
            self._names.update(names)
            self._filled.notify()

    def take(self, timeout: float) -> set[str]:
        with self._filled:
            self._filled.wait_for(lambda: self._names, timeout)
            names, self._names = self._names, set()
        return names
