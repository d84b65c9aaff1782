"""The gateways' users. Each caller sends its next request when it has the answer to its last."""

import asyncio
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import ClientError, ClientSession


@dataclass(frozen=True)
class Tenant:
    name: str
    callers: int
    share: int = 1
    """What bulkhead.yaml gives it."""
    rest: float = 0.0
    """The mean seconds between an answer and the next request."""


BUSY = (Tenant("flood", 150), Tenant("premium", 20, share=3), Tenant("acme", 10), Tenant("globex", 10))
QUIET = Tenant("quiet", 1, rest=5)


@dataclass
class Request:
    id: str
    tenant: str
    sent: float
    ended: float = math.inf


class Traffic:
    def __init__(self, http: ClientSession, gateway_urls: Sequence[str]) -> None:
        self._http, self._gateway_urls = http, gateway_urls
        self.requests: list[Request] = []

    async def run(self) -> None:
        async with asyncio.TaskGroup() as callers:
            for tenant in (*BUSY, QUIET):
                for _ in range(tenant.callers):
                    callers.create_task(self._keep_calling(tenant))

    async def _keep_calling(self, tenant: Tenant) -> None:
        await asyncio.sleep(random.uniform(0, 0.5))
        while True:
            await asyncio.sleep(random.uniform(0.5, 1.5) * tenant.rest)
            await self._call(tenant)

    async def _call(self, tenant: Tenant) -> None:
        request = Request(f"request-{len(self.requests)}", tenant.name, time.monotonic())
        self.requests.append(request)
        prompt = {"id": request.id, "tenant": tenant.name}
        try:
            async with self._http.post(f"{random.choice(self._gateway_urls)}/complete", json=prompt) as reply:
                await reply.read()
                retry_after = float(reply.headers.get("Retry-After", 0))
        except ClientError:
            retry_after = 0.05  # That gateway is being restarted.
        request.ended = time.monotonic()
        await asyncio.sleep(retry_after * random.uniform(1, 2))
