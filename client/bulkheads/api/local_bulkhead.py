"""A bulkhead for one process."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn, TypedDict, Unpack

from bulkheads.api.limiter import Limiter, OnLost
from bulkheads.api.pickling import OnePerProcess
from bulkheads.api.policy import OnRejected, Policy
from bulkheads.local.gate import LocalGate
from bulkheads.local.rules import LocalPool
from bulkheads.spec import Duration, Limits, Mode, Order, PerKey, Rate, WhileDraining, check_seconds
from bulkheads.status import Status


class LocalLimits(TypedDict, total=False):
    """The limits of a Bulkhead's spec beside its two sizes. Durations are seconds or timedeltas."""

    queue_timeout: Duration
    max_hold: Duration | None
    per_key: PerKey | None
    while_draining: WhileDraining
    mode: Mode
    rates: Sequence[Rate]
    max_pause: Duration
    order: Order


class LocalBulkhead(Limiter):
    """The rules of a `Bulkhead` inside one process, with no Redis, for threads and asyncio together.

    Assign to `max_parallelization` or `max_queueing`, or call `resize()`. No running call is interrupted.
    """

    def __init__(
        self,
        max_parallelization: int,
        max_queueing: int = 0,
        *,
        name: str = "local",
        on_rejected: OnRejected | None = None,
        on_lost: OnLost | None = None,
        **limits: Unpack[LocalLimits],
    ) -> None:
        super().__init__(Policy(on_rejected, on_lost))
        self._local_gate = LocalGate(
            LocalPool(name, Limits(max_parallelization, max_queueing, **_checked(limits)))
        )

    @property
    def name(self) -> str:
        return self._local_gate.name

    @property
    def max_parallelization(self) -> int:
        return self._local_gate.limits.max_parallelization

    @max_parallelization.setter
    def max_parallelization(self, size: int) -> None:
        self._local_gate.resize({"max_parallelization": size})

    @property
    def max_queueing(self) -> int:
        return self._local_gate.limits.max_queueing

    @max_queueing.setter
    def max_queueing(self, size: int) -> None:
        self._local_gate.resize({"max_queueing": size})

    def resize(
        self,
        max_parallelization: int | None = None,
        max_queueing: int | None = None,
        **limits: Unpack[LocalLimits],
    ) -> None:
        """Change any of the limits in one step. Those that are left out stay as they are."""
        sizes = {"max_parallelization": max_parallelization, "max_queueing": max_queueing}
        self._local_gate.resize(
            {name: size for name, size in sizes.items() if size is not None} | _checked(limits)
        )

    def status(self) -> Status:
        return self._local_gate.status()

    async def status_async(self) -> Status:
        return self.status()

    def wait_ready(self, timeout: Duration | None = None) -> Status:
        return self.status()

    async def wait_ready_async(self, timeout: Duration | None = None) -> Status:
        return self.status()

    def __repr__(self) -> str:
        status = self.status()
        return f"<LocalBulkhead {self.name}: {status.in_use} in use, {status.queued} queued; {status.limits}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a LocalBulkhead counts the calls of one process, so it cannot be pickled or copied: "
            "a copy would not share its limit. Use a Bulkhead, or make one in each process"
        )

    def _as_fallback_elsewhere(self) -> OnePerProcess:
        """A fallback is meant to be each process's own, so it may go with its Bulkhead."""
        limits = self._local_gate.limits
        options = {name: getattr(limits, name) for name in LocalLimits.__annotations__}
        options |= {
            "name": self.name,
            "on_rejected": self._policy.on_rejected,
            "on_lost": self._policy.on_lost,
        }
        return OnePerProcess(
            self, partial(LocalBulkhead, limits.max_parallelization, limits.max_queueing, **options)
        )

    def _gate(self) -> LocalGate:
        return self._local_gate


def _checked(limits: LocalLimits) -> dict[str, Any]:
    checked: dict[str, Any] = dict(limits)
    if unknown := checked.keys() - LocalLimits.__annotations__:
        raise TypeError(
            f"unknown option {min(unknown)!r}: the limits are {', '.join(LocalLimits.__annotations__)}"
        )
    if "queue_timeout" in checked:
        checked["queue_timeout"] = check_seconds("queue_timeout", checked["queue_timeout"])
    if checked.get("max_hold") is not None:
        checked["max_hold"] = check_seconds("max_hold", checked["max_hold"])
        if not checked["max_hold"]:
            raise ValueError("max_hold must be more than 0 seconds, or None for no bound")
    return checked
