"""A bulkhead for all the processes that share a Redis."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, Literal, get_args

from bulkheads.api import backends
from bulkheads.api.client import Client, default_client, default_namespace
from bulkheads.api.limiter import Limiter, OnLost
from bulkheads.api.local_bulkhead import LocalBulkhead
from bulkheads.api.policy import OnRejected, Policy
from bulkheads.errors import BulkheadNotFoundError, BulkheadUnavailableError
from bulkheads.runtime import process
from bulkheads.spec import Duration, check_seconds, split_name
from bulkheads.status import Status
from bulkheads.waiting.ticket import Gate

WhenUnavailable = Literal["reject", "wait", "allow"]

_READY_CHECK_INTERVAL = 0.1


class Bulkhead(Limiter):
    """The Bulkhead resource `name` or `namespace/name`. Nothing is opened until the first call.

    `when_unavailable` says what a call does when Redis cannot decide it: `"reject"` raises
    BulkheadUnavailableError, `"wait"` raises that only at the call's timeout, `"allow"` runs it uncounted,
    and a `LocalBulkhead` decides it instead. `on_rejected` gets each rejection before it is raised. `on_lost`
    gets each permit that is lost, on a thread of the library's.
    """

    def __init__(
        self,
        name: str,
        *,
        client: Client | None = None,
        when_unavailable: WhenUnavailable | LocalBulkhead = "reject",
        on_rejected: OnRejected | None = None,
        on_lost: OnLost | None = None,
    ) -> None:
        self._namespace, self._short_name = split_name(name)
        if not isinstance(client, Client | None):
            raise TypeError(
                f"client must be a bulkheads.Client, not {type(client).__name__}: wrap it in Client()"
            )
        fallback = when_unavailable if isinstance(when_unavailable, LocalBulkhead) else None
        if not (fallback or when_unavailable in get_args(WhenUnavailable)):
            raise ValueError(
                "when_unavailable must be 'reject', 'wait', 'allow' or a LocalBulkhead, "
                f"not {when_unavailable!r:.40}"
            )
        super().__init__(
            Policy(on_rejected, on_lost, when_unavailable == "allow", when_unavailable == "wait", fallback)
        )
        self._given_name, self._client, self._when_unavailable = name, client, when_unavailable
        self._remembered: tuple[int, Gate] | None = None
        """Its gate, and the version of the backends that gave it."""

    @property
    def name(self) -> str:
        """`namespace/name`."""
        if self._remembered and self._remembered[0] == backends.version:
            return self._remembered[1].name
        namespace = self._namespace or (self._client.namespace if self._client else default_namespace())
        return f"{namespace}/{self._short_name}"

    def status(self) -> Status:
        process.check()
        return self._backend().status(self.name)

    async def status_async(self) -> Status:
        return await self._in_thread(self.status)

    def wait_ready(self, timeout: Duration | None = None) -> Status:
        deadline = _deadline(timeout)
        while not (status := self._status_if_ready(deadline)):
            time.sleep(_READY_CHECK_INTERVAL)
        return status

    async def wait_ready_async(self, timeout: Duration | None = None) -> Status:
        deadline = _deadline(timeout)
        while not (status := await self._in_thread(lambda: self._status_if_ready(deadline))):  # noqa: ASYNC110
            await asyncio.sleep(_READY_CHECK_INTERVAL)
        return status

    def __repr__(self) -> str:
        return f"<Bulkhead {self.name}>"

    def __getstate__(self) -> dict[str, Any]:
        """What it was made from. The other process makes its own connections."""
        policy = self._when_unavailable
        return {
            "name": self._given_name,
            "client": self._client,
            "when_unavailable": policy if isinstance(policy, str) else policy._as_fallback_elsewhere(),
            "on_rejected": self._policy.on_rejected,
            "on_lost": self._policy.on_lost,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Bulkhead.__init__(self, **state)

    def __copy__(self) -> Bulkhead:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def _status_if_ready(self, deadline: float) -> Status | None:
        try:
            status = self.status()
            if status.recovering:
                raise BulkheadUnavailableError(self.name, "its pool is still counting its holders")
        except (BulkheadNotFoundError, BulkheadUnavailableError) as error:
            if time.monotonic() >= deadline or getattr(error, "misconfigured", False):
                raise
            return None
        return status

    async def _in_thread[T](self, ask: Callable[[], T]) -> T:
        try:
            answer = asyncio.get_running_loop().run_in_executor(None, ask)
        except RuntimeError as error:
            raise BulkheadUnavailableError(self.name, f"no thread can ask Redis: {error}") from None
        return await answer

    def _backend(self) -> backends.Backend:
        return backends.override() or (self._client or default_client())._backend

    def _gate(self) -> Gate:
        process.check()
        remembered = self._remembered
        if remembered is None or remembered[0] != backends.version:
            remembered = self._remembered = (backends.version, self._backend().gate(self.name))
        return remembered[1]


def _deadline(timeout: Duration | None) -> float:
    return math.inf if timeout is None else time.monotonic() + check_seconds("timeout", timeout)
