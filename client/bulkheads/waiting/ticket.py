"""One call's passage through a bulkhead, and the gate that decides it.

docs/architecture.md has a picture of a ticket's states.
"""

from asyncio import AbstractEventLoop, Future
from collections.abc import Callable, Mapping
from threading import get_ident
from time import monotonic
from typing import Final, Protocol

from bulkheads.errors import BulkheadError, BulkheadUnavailableError
from bulkheads.waiting.call import Call
from bulkheads.waiting.signals import Signal
from bulkheads.waiting.sites import NOWHERE, Site

# Plain strings, because an enum's members are slow to look up on a permit's path.
NEW: Final = "new"
SENT: Final = "sent"
WAITING: Final = "waiting"
SET_ASIDE: Final = "set aside"
"""Its caller is not running, as in a blocked event loop. It returns to its old place when the caller does."""
HOLDING: Final = "holding"
UNCOUNTED: Final = "uncounted"
"""It may run, but the gate does not count it: Redis was unavailable, or the permit was taken back."""
DONE: Final = "done"

UNANSWERED: Final = frozenset({NEW, SENT, WAITING, SET_ASIDE})


class Holder(Protocol):
    def _notice_loss(self, cause: str) -> None:
        """Called under the gate's lock, so it must not block or run users' code."""


class Ticket(Signal):
    """Its signal is set when the call has an answer. The gate owns `state`, `error` and `lost`."""

    __slots__ = (
        "arrived",
        "batch",
        "call",
        "charged_at",
        "error",
        "gate",
        "has_deadline",
        "held_until",
        "holder",
        "index",
        "is_overloaded",
        "lost",
        "order",
        "postponed",
        "settled",
        "since",
        "site",
        "state",
        "thread",
        "waits_out_outages",
    )

    since: float
    """When it began to hold."""
    index: int
    batch: int
    """Redis knows it by these two: its index in its session, and the number of the batch that brought it."""

    def __init__(self, call: Call, gate: Gate, waits_out_outages: bool = False, site: Site = NOWHERE) -> None:
        self.call, self.gate, self.waits_out_outages = call, gate, waits_out_outages
        self.site = site
        self.settled: Mapping[str, int] | None = None
        """What it really cost, if its caller has said. The gate reads it at the release."""
        self.arrived = monotonic()
        self.thread = get_ident()
        self.state: str = NEW
        self.is_set = self.lost = self.has_deadline = self.is_overloaded = False
        self.waker = None
        self.error: BulkheadError | None = None
        """Why the call is refused."""
        self.holder: Callable[[], Holder | None] | None = None
        """Its permit: weakly, so that one which nobody can release is collected. None once it is released."""
        self.charged_at = 0
        """When its cost was charged, in microseconds on its pool's clock. It is 0 where that is not known."""
        self.held_until = 0.0
        """When the rate or the pause that held it back as it arrived would let it in."""
        self.postponed = 0.0
        """The seconds between its grant and its body, in which `all_of` waited for other permits."""
        self.order = 0
        """Its place in the queue. A call that never had to wait is ahead of all that did."""

    def lose(self, cause: str) -> None:
        if not self.lost:
            self.lost = True
            reference = self.holder
            if reference is not None and (holder := reference()) is not None:
                holder._notice_loss(cause)

    def disown(self, cause: str) -> None:
        """In a forked child. A body goes on uncounted, and a greenlet that still waits is refused."""
        self.error = BulkheadUnavailableError(self.gate.name, cause, misconfigured=True)
        self.state = UNCOUNTED if self.state is HOLDING else DONE
        self.is_set = True

    def abandon(self) -> None:
        self.gate.leave(self, may_wait=False)


class Gate(Protocol):
    """Decides tickets. A caller enters, waits for the answer, claims the grant, runs, and leaves."""

    name: str

    @property
    def rate_names(self) -> frozenset[str]:
        """The names of its rates and of its keys' rates, as far as it has heard."""

    def enter(self, ticket: Ticket) -> None:
        """Take a new ticket, or one that could not be claimed. If it has its answer, its signal is set."""

    def claim(self, ticket: Ticket) -> bool:
        """Take up an answered ticket's grant. False if it was refused, or was set aside meanwhile."""

    def leave(self, ticket: Ticket, *, may_wait: bool) -> Signal | None:
        """End a ticket in any state. Safe in a finalizer, and safe to repeat.

        If the caller `may_wait`, it can get a signal to wait for, which is set once the release is written.
        """

    def wait(self, signal: Signal) -> bool:
        """Block until it is set. Returns False at once where the caller would be waiting for itself."""

    def wait_async(self, signal: Signal, loop: AbstractEventLoop) -> Future[None] | None:
        """What to await until it is set, unless it is set already."""

    def expiry(self, ticket: Ticket) -> float:
        """When a holder loses its permit, unless a renewal comes first. If that has passed, it is lost."""

    def id_of(self, ticket: Ticket) -> str:
        """The name by which an administrator knows a ticket that was granted."""

    def settle_late(self, ticket: Ticket, real: Mapping[str, int]) -> None:
        """Correct the cost of a ticket that no longer holds."""

    def report_deferral(self, call: Call, seconds: float | None) -> None:
        """The job whose try this was stays away for so long. With None it gives up, which is a timeout."""

    def report_overload(self, key: str | None, seconds: float) -> None:
        """Count the report, and start nothing for so long: of this key or, with None, at all."""
