"""A mock of a paid API: python provider.py PORT

It knows nothing of the bulkhead. It keeps its own sliding windows, answers 429 past any quota, and lists
every call at GET /calls.
"""

import asyncio
import random
import sys
import time
from dataclasses import asdict, dataclass

from aiohttp import web

CALLS_AT_ONCE = 20
REQUESTS_A_MINUTE = 600
TOKENS_A_MINUTE = 60_000


@dataclass(frozen=True)
class Call:
    id: str
    tenant: str
    at: float
    """When it arrived, on the monotonic clock, which all the processes of a machine share."""
    tokens: int
    exceeded: str | None = None
    """The quota for which it got a 429."""


class Provider:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.running = 0

    def quota_exceeded(self, tokens: int, now: float) -> str | None:
        window = [call for call in self.calls if call.at >= now - 60 and not call.exceeded]
        if self.running >= CALLS_AT_ONCE:
            return "calls at once"
        if len(window) >= REQUESTS_A_MINUTE:
            return "requests a minute"
        if sum(call.tokens for call in window) + tokens > TOKENS_A_MINUTE:
            return "tokens a minute"
        return None

    async def complete(self, request: web.Request) -> web.Response:
        prompt = await request.json()
        now, tokens = time.monotonic(), random.randint(250, 350)
        exceeded = self.quota_exceeded(tokens, now)
        self.calls.append(Call(prompt["id"], prompt["tenant"], now, tokens, exceeded))
        if exceeded:
            return web.json_response({"error": exceeded}, status=429, headers={"Retry-After": "1"})
        self.running += 1
        # The work goes on, and counts, even if the caller has died.
        await asyncio.sleep(random.uniform(0.5, 1.5))
        self.running -= 1
        return web.json_response({"text": "Certainly!", "tokens": tokens})

    async def list_calls(self, _: web.Request) -> web.Response:
        return web.json_response([asdict(call) for call in self.calls])


if __name__ == "__main__":
    provider = Provider()
    app = web.Application()
    app.add_routes([web.post("/complete", provider.complete), web.get("/calls", provider.list_calls)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
