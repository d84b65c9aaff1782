"""What each web adapter adds to a request: python -m benchmarks.web

A bare application runs with and without the middleware, on a real Redis with room for every caller.
It is measured twice: called directly, which isolates the middleware, and over HTTP on uvicorn and gunicorn.
The FastAPI dependency and the Django decorator are measured over HTTP, beside the same route without them.
Each request posts a body and gets one of the same size back, in chunks of 64 KiB.
"""

import asyncio
import io
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.harness import report
from bulkheads import Bulkhead
from bulkheads.integrations import asgi, wsgi
from tests.integrations.web.servers import HOST, serving
from tests.support.pools import Pools
from tests.support.redis_server import RedisServer

CHUNK = 64 * 1024
SMALL_BODY = {"100 B": bytes(100)}
BODIES = {**SMALL_BODY, "1 MiB": bytes(1 << 20)}
CALLERS = (1, 100)


def chunks_of(body):
    return [body[start : start + CHUNK] for start in range(0, len(body), CHUNK)]


CHUNKS = {len(body): chunks_of(body) for body in BODIES.values()} | {0: []}


async def bare_asgi(scope, receive, send):
    size, more = 0, True
    while more:
        message = await receive()
        size, more = size + len(message["body"]), message["more_body"]
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % size)]})
    for chunk in CHUNKS[size]:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


def bare_wsgi(environ, start_response):
    size = len(environ["wsgi.input"].read())
    start_response("200 OK", [("Content-Length", str(size))])
    return CHUNKS[size]


# One server has both, so that both meet the same process. The path chooses.
limited_asgi = asgi.BulkheadMiddleware(bare_asgi, Bulkhead("web"))
limited_wsgi = wsgi.BulkheadMiddleware(bare_wsgi, Bulkhead("web"))


async def served_asgi(scope, receive, send):
    await (limited_asgi if scope["path"] == "/limited" else bare_asgi)(scope, receive, send)


def served_wsgi(environ, start_response):
    return (limited_wsgi if environ["PATH_INFO"] == "/limited" else bare_wsgi)(environ, start_response)


def call_asgi(app, body, callers, deadline):
    chunks = CHUNKS[len(body)]
    messages = [{"type": "http.request", "body": chunk, "more_body": True} for chunk in chunks]
    messages[-1]["more_body"] = False

    async def send(message):
        assert message.get("status", 200) == 200

    async def receive(pending):
        return next(pending)

    async def caller():
        count = 0
        while not count or time.monotonic() < deadline:
            await app({"type": "http"}, partial(receive, iter(messages)), send)
            count += 1
        return count

    return in_tasks(caller, callers)


def call_wsgi(app, body, callers, deadline):
    def start_response(status, headers):
        assert status == "200 OK"

    def caller(_):
        count = 0
        while not count or time.monotonic() < deadline:
            response = app({"wsgi.input": io.BytesIO(body)}, start_response)
            assert sum(map(len, response)) == len(body)
            if hasattr(response, "close"):
                response.close()
            count += 1
        return count

    with ThreadPoolExecutor(callers) as threads:
        return sum(threads.map(caller, range(callers)))


def call_server(port, path, body, callers, deadline):
    request = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body

    async def caller():
        reader, writer = await asyncio.open_connection(HOST, port, limit=2 * len(body) + CHUNK)
        count = 0
        while not count or time.monotonic() < deadline:
            writer.write(request)
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
            await reader.readexactly(len(body))
            count += 1
        writer.close()
        return count

    return in_tasks(caller, callers)


def in_tasks(caller, callers):
    async def main():
        return sum(await asyncio.gather(*(caller() for _ in range(callers))))

    return asyncio.run(main())


def compare(label, bare, limited, options, bodies=BODIES):
    def microseconds_each(run, body, callers):
        began = time.monotonic()
        count = run(body, callers, began + options.seconds)
        return (time.monotonic() - began) / count * 1e6

    for callers, (size, body) in product(CALLERS, bodies.items()):
        # In turns, so that noise falls on both. The first pair warms up.
        pairs = [
            [microseconds_each(run, body, callers) for run in (bare, limited)]
            for _ in range(options.rounds + 1)
        ][1:]
        without, within = map(statistics.median, zip(*pairs, strict=True))
        added = statistics.median(after - before for before, after in pairs)
        ratio = statistics.median(after / before for before, after in pairs)
        report.row(label, callers, size, f"{without:.0f}", f"{within:.0f}", f"{added:+.0f}", f"{ratio:.2f}")


def uvicorn(app, port):
    return ["uvicorn", app, "--host", HOST, "--port", str(port), "--lifespan", "off", "--no-access-log"]


def gunicorn(app, port):
    return ["gunicorn", app, "--bind", f"{HOST}:{port}", "--preload", "--threads", str(max(CALLERS))]


FRAMEWORKS = (
    (uvicorn, "fastapi_app", "async"),
    (uvicorn, "django_asgi", "async"),
    (uvicorn, "django_asgi", "plain"),
    (gunicorn, "django_wsgi", "plain"),
)


def main():
    options = report.options(__doc__, seconds=0.4).parse_args()
    print("Microseconds for each request (elapsed time over requests), as medians.")
    report.heading("Called", "Callers", "Body", "Without", "With", "Added", "Ratio")
    with (
        tempfile.TemporaryDirectory() as directory,
        RedisServer(Path(directory)) as redis,
        Pools(redis.url) as pools,
    ):
        bulkhead = pools.create("web", 10 * max(CALLERS))
        for label, call, module, app in (
            ("ASGI, directly", call_asgi, asgi, bare_asgi),
            ("WSGI, directly", call_wsgi, wsgi, bare_wsgi),
        ):
            limited = module.BulkheadMiddleware(app, bulkhead)
            compare(label, partial(call, app), partial(call, limited), options)
        for server, app in ((uvicorn, "served_asgi"), (gunicorn, "served_wsgi")):
            with serving(server, f"benchmarks.web:{app}", Path(directory), pools.env) as site:
                bare, limited = (partial(call_server, site.port, path) for path in ("/", "/limited"))
                compare(server.__name__, bare, limited, options)
        for server, app, view in FRAMEWORKS:
            with serving(server, f"benchmarks.harness.frameworks:{app}", Path(directory), pools.env) as site:
                bare, limited = (
                    partial(call_server, site.port, f"{path}/{view}") for path in ("", "/limited")
                )
                compare(f"{app}, {view} view, {server.__name__}", bare, limited, options, SMALL_BODY)


if __name__ == "__main__":
    main()
