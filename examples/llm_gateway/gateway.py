"""A gateway to a paid API, for several tenants: python gateway.py PORT PROVIDER_URL

Any number of these can run side by side. Together they stay within the provider's quotas.
"""

import math
import sys

from aiohttp import ClientSession, web

from bulkheads import Bulkhead, BulkheadError

RESERVED_TOKENS = 1000

llm = Bulkhead("default/llm", when_unavailable="wait")


async def complete(request: web.Request, provider: ClientSession) -> web.Response:
    prompt = await request.json()
    try:
        async with (
            llm.permit(key=prompt["tenant"], cost={"tokens": RESERVED_TOKENS}, label=prompt["id"]) as permit,
            provider.post("/complete", json=prompt) as reply,
        ):
            answer = await reply.json()
            if reply.status == 429:
                # Somebody else is using the same account. Every gateway pauses.
                permit.overloaded(retry_after=float(reply.headers["Retry-After"]))
            else:
                permit.settle({"tokens": answer["tokens"]})
            return web.json_response(answer, status=reply.status)
    except BulkheadError as error:
        retry_after = str(math.ceil(error.retry_after or 1))
        return web.json_response({"error": str(error)}, status=503, headers={"Retry-After": retry_after})


async def make_app(provider_url: str) -> web.Application:
    provider = ClientSession(provider_url)

    async def handle(request: web.Request) -> web.Response:
        return await complete(request, provider)

    app = web.Application()
    app.router.add_post("/complete", handle)
    app.on_cleanup.append(lambda _: provider.close())
    return app


if __name__ == "__main__":
    web.run_app(make_app(sys.argv[2]), host="127.0.0.1", port=int(sys.argv[1]))
