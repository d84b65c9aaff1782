"""What a bulkhead adds to a request of each HTTP client: python -m benchmarks.transports

50 threads or tasks share a client, and ask a local server for 100 bytes. They have one core, and the server
and Redis share the others. The server is nginx, which leaves the client as the bottleneck.
"""

import asyncio
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import aiohttp
import httpx
import httpx2
import requests

from benchmarks.harness import nginx, report
from benchmarks.harness.bench_redis import running_redis
from benchmarks.harness.cores import MEASURED, OTHERS, running_on
from bulkheads.integrations import aiohttp as for_aiohttp
from bulkheads.integrations import httpx as for_httpx
from bulkheads.integrations import httpx2 as for_httpx2
from bulkheads.integrations.requests import BulkheadAdapter
from tests.support.pools import Pools

CALLERS = 50


def in_threads(client, url, seconds):
    """Each of these returns the microseconds of elapsed time for each request."""

    def caller(_):
        count = 0
        while time.monotonic() < began + seconds:
            assert client.get(url).text == nginx.BODY
            count += 1
        return count

    with client, ThreadPoolExecutor(CALLERS) as threads:
        began = time.monotonic()
        count = sum(threads.map(caller, range(CALLERS)))
        return (time.monotonic() - began) / count * 1e6


def in_tasks(make_client, fetch, url, seconds):
    async def caller(client, deadline):
        count = 0
        while time.monotonic() < deadline:
            assert await fetch(client, url) == nginx.BODY
            count += 1
        return count

    async def main():
        async with make_client() as client:
            began = time.monotonic()
            count = sum(await asyncio.gather(*(caller(client, began + seconds) for _ in range(CALLERS))))
            return (time.monotonic() - began) / count * 1e6

    return asyncio.run(main())


def with_httpx(library, adapter, bulkhead, *load):
    transport = library.HTTPTransport(limits=library.Limits(max_keepalive_connections=2 * CALLERS))
    transport = adapter.BulkheadTransport(bulkhead, transport) if bulkhead else transport
    return in_threads(library.Client(transport=transport, timeout=60), *load)


def with_async_httpx(library, adapter, bulkhead, *load):
    async def fetch(client, url):
        return (await client.get(url)).text

    transport = library.AsyncHTTPTransport(limits=library.Limits(max_keepalive_connections=2 * CALLERS))
    transport = adapter.AsyncBulkheadTransport(bulkhead, transport) if bulkhead else transport
    return in_tasks(partial(library.AsyncClient, transport=transport, timeout=60), fetch, *load)


def with_requests(bulkhead, *load):
    session, adapter = requests.Session(), requests.adapters.HTTPAdapter(pool_maxsize=2 * CALLERS)
    session.trust_env = False
    session.mount("http://", BulkheadAdapter(bulkhead, adapter) if bulkhead else adapter)
    return in_threads(session, *load)


def with_aiohttp(bulkhead, *load):
    async def fetch(session, url):
        async with session.get(url) as response:
            return await response.text()

    middlewares = [for_aiohttp.middleware(bulkhead)] if bulkhead else []
    return in_tasks(partial(aiohttp.ClientSession, middlewares=middlewares), fetch, *load)


CLIENTS = {
    "httpx": partial(with_httpx, httpx, for_httpx),
    "httpx, async": partial(with_async_httpx, httpx, for_httpx),
    "httpx2": partial(with_httpx, httpx2, for_httpx2),
    "httpx2, async": partial(with_async_httpx, httpx2, for_httpx2),
    "requests": with_requests,
    "aiohttp": with_aiohttp,
}


def compare(name, bulkhead, url, options):
    # In turns, so that noise falls on both. The first pair warms up.
    pairs = [
        [CLIENTS[name](each, url, options.seconds) for each in (None, bulkhead)]
        for _ in range(options.rounds + 1)
    ][1:]
    without, within = map(statistics.median, zip(*pairs, strict=True))
    added = [100 * (after / before - 1) for before, after in pairs]
    target = report.at_most(statistics.median(added), 15)
    report.row(name, f"{without:.0f}", f"{within:.0f}", report.with_spread(added, ".0f"), target)


def main():
    parser = report.options(__doc__)
    parser.add_argument("--client", choices=CLIENTS, action="append")
    options = parser.parse_args()
    print("Microseconds for each request (elapsed time over requests), as medians.")
    report.heading("Client", "Without", "With", "Added, %", "Target")
    with running_on(OTHERS), running_redis() as redis, nginx.serving() as url:
        with running_on(MEASURED), Pools(redis.url) as pools:
            bulkhead = pools.create("api", 2 * CALLERS)
            for name in options.client or CLIENTS:
                compare(name, bulkhead, url, options)


if __name__ == "__main__":
    main()
