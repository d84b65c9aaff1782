"""What the protocols allow, and a real server cannot be made to do on cue."""

import asyncio
import io
import math
from wsgiref.util import FileWrapper, setup_testing_defaults
from wsgiref.validate import validator

import httpx
import pytest
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from bulkheads import LocalBulkhead, Reason, current_permit
from bulkheads.integrations import asgi, wsgi
from tests.support.waiting import wait_until_async


@pytest.mark.parametrize("middleware", [asgi.BulkheadMiddleware, wsgi.BulkheadMiddleware])
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bulkhead": 5}, "bulkhead must be"),
        ({"bulkhead": "Payments"}, "not a valid bulkhead name"),
        ({"cost": {"tokens": -1}}, "tokens"),
        ({"label": lambda: "no request"}, "the function for label"),
        ({"kye": "acme"}, "kye"),
        ({"bulkhead": asgi.Limit(LocalBulkhead(1), weight=0)}, "weight must be"),
        ({"retry_after": -1}, "retry_after"),
        ({"retry_after": math.inf}, "retry_after"),
        ({"on_refused": 429}, "on_refused"),
    ],
)
def test_bad_settings_are_refused_at_start_up(middleware, settings, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        middleware(print, **{"bulkhead": LocalBulkhead(1), **settings})


class Chunks:
    def __init__(self, fails_in=None):
        self.fails_in = fails_in
        self.closed_with = []

    def __iter__(self):
        if self.fails_in == "iter":
            raise OSError
        return self._chunks()

    def _chunks(self):
        yield b"a"
        if self.fails_in == "next":
            raise OSError

    def close(self):
        self.closed_with.append(current_permit() is not None)
        if self.fails_in == "close":
            raise OSError


def call_wsgi(bulkhead, body, wrap=lambda app: app, **environ):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])
        return body

    setup_testing_defaults(environ)
    statuses = []
    middleware = wrap(wsgi.BulkheadMiddleware(app, bulkhead))
    return middleware({**environ, "QUERY_STRING": ""}, lambda status, _: statuses.append(status)), statuses[0]


def test_a_wsgi_body_that_is_closed_unread_is_closed_and_released_once():
    bulkhead, chunks = LocalBulkhead(2), Chunks()
    with bulkhead.acquire():
        body, _ = call_wsgi(bulkhead, chunks)
        assert bulkhead.status().in_use == 2
        body.close()
        body.close()
        assert (bulkhead.status().in_use, chunks.closed_with) == (1, [True])


@pytest.mark.parametrize("step", ["iter", "next", "close"])
def test_a_wsgi_body_that_fails_is_released(step):
    bulkhead, chunks = LocalBulkhead(1), Chunks(fails_in=step)
    body, _ = call_wsgi(bulkhead, chunks)
    with pytest.raises(OSError):  # noqa: PT011
        list(body)
    assert (bulkhead.status().in_use, chunks.closed_with) == (0, [True])


def test_a_wsgi_body_that_is_dropped_is_released():
    bulkhead = LocalBulkhead(1)
    call_wsgi(bulkhead, Chunks())
    assert bulkhead.status().in_use == 0


def test_an_open_wsgi_response_does_not_enclose_its_threads_next_request():
    reasons = []
    bulkhead = LocalBulkhead(1, on_rejected=lambda error: reasons.append(error.reason))
    body, _ = call_wsgi(bulkhead, Chunks())
    assert current_permit() is None
    assert call_wsgi(bulkhead, Chunks())[1] == "503 Service Unavailable"
    assert reasons == [Reason.FULL]
    body.close()


def test_the_server_still_sees_a_bodys_length_and_its_own_file_wrapper():
    bulkhead, file = LocalBulkhead(1), io.BytesIO(b"data")
    assert len(call_wsgi(bulkhead, [b"a"])[0]) == 1
    body, _ = call_wsgi(bulkhead, FileWrapper(file), **{"wsgi.file_wrapper": FileWrapper})
    assert (type(body), bulkhead.status().in_use) == (FileWrapper, 1)
    body.close()
    assert (file.closed, bulkhead.status().in_use) == (True, 0)


@pytest.mark.parametrize("size", [0, 1])
def test_the_wsgi_middleware_passes_the_standard_validator(size):
    body, status = call_wsgi(LocalBulkhead(size), [b"a"], validator)
    assert list(body)
    body.close()
    assert status.startswith("200" if size else "503")


@pytest.mark.parametrize("choice", [False, 0])
def test_only_none_exempts_a_request(choice):
    with pytest.raises(TypeError, match="a Bulkhead, a name, a Limit or None"):
        call_wsgi(lambda environ: choice, [])


class Exchange:
    """One ASGI call, whose client is the test."""

    def __init__(self, app, bulkhead, kind="http", **settings):
        self.incoming, self.sent, self.reads = asyncio.Queue(), [], 0
        middleware = asgi.BulkheadMiddleware(app, bulkhead, **settings)
        self.task = asyncio.create_task(middleware({"type": kind}, self._receive, self._send))

    async def _receive(self):
        self.reads += 1
        if isinstance(message := await self.incoming.get(), Exception):
            raise message
        return message

    async def _send(self, message):
        self.sent.append(message)


async def echo(scope, receive, send):
    while (message := await receive()).get("more_body"):
        await send(message)


def test_tiny_chunks_fill_the_buffer_and_are_replayed_in_order():
    async def main():
        bulkhead = LocalBulkhead(0, 1)
        exchange = Exchange(echo, bulkhead, max_buffer=10_000)
        chunks = [{"type": "http.request", "body": b"%d" % n, "more_body": True} for n in range(1000)]
        for chunk in [*chunks, {"type": "http.request"}]:
            exchange.incoming.put_nowait(chunk)
        await wait_until_async(lambda: exchange.reads)
        assert exchange.reads < 50
        bulkhead.resize(1)
        await exchange.task
        assert exchange.sent == chunks

    asyncio.run(main())


def test_a_read_that_the_application_gives_up_loses_no_message():
    async def impatient(scope, receive, send):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(receive(), 0.01)
        await send("ready")
        await send(await receive())

    async def main():
        bulkhead = LocalBulkhead(0, 1)
        exchange = Exchange(impatient, bulkhead)
        await wait_until_async(lambda: exchange.reads)
        bulkhead.resize(1)
        await wait_until_async(lambda: exchange.sent)
        exchange.incoming.put_nowait({"type": "http.disconnect"})
        await exchange.task
        assert (exchange.sent[1], exchange.reads) == ({"type": "http.disconnect"}, 1)

    asyncio.run(main())


def test_an_error_in_reading_a_queued_request_reaches_the_application():
    async def main():
        bulkhead = LocalBulkhead(0, 1)
        exchange = Exchange(echo, bulkhead)
        exchange.incoming.put_nowait(OverflowError())
        await wait_until_async(lambda: exchange.reads)
        bulkhead.resize(1)
        with pytest.raises(OverflowError):
            await exchange.task
        assert bulkhead.status().in_use == 0

    asyncio.run(main())


@pytest.mark.parametrize("steps", range(4))
@pytest.mark.parametrize("ending", ["disconnect", "cancel"])
@pytest.mark.parametrize("grant_first", [False, True])
def test_an_ending_that_races_the_grant_leaves_nothing_behind(steps, ending, grant_first):
    async def main():
        bulkhead = LocalBulkhead(0, 1)
        exchange = Exchange(echo, bulkhead)
        await wait_until_async(lambda: exchange.reads)
        leave = {"type": "http.disconnect"}
        end = exchange.task.cancel if ending == "cancel" else lambda: exchange.incoming.put_nowait(leave)
        first, second = [end, lambda: bulkhead.resize(1)][:: -1 if grant_first else 1]
        first()
        for _ in range(steps):
            await asyncio.sleep(0)
        second()
        await asyncio.wait([exchange.task])
        assert exchange.task.cancelled() if ending == "cancel" else exchange.task.result() is None
        await wait_until_async(lambda: len(asyncio.all_tasks()) == 1)
        assert (bulkhead.status().in_use, bulkhead.status().queued) == (0, 0)

    asyncio.run(main())


def test_websockets_pass_unless_asked_for_and_are_closed_where_no_response_is_possible():
    async def accept(scope, receive, send):
        await send({"type": "websocket.accept"})

    async def choose(scope):
        return LocalBulkhead(0)

    async def main():
        passed = Exchange(accept, choose, "websocket")
        limited = Exchange(accept, choose, "websocket", websockets=True)
        await asyncio.gather(passed.task, limited.task)
        assert passed.sent == [{"type": "websocket.accept"}]
        assert limited.sent == [{"type": "websocket.close", "code": 1013}]

    asyncio.run(main())


def call_through(kind, bulkhead, **settings):
    """The options that GET /café ran with, or else the status and Retry-After that it got."""
    seen = []

    def wsgi_app(environ, start_response):
        seen.append(current_permit()._call)
        return []

    async def asgi_app(scope, receive, send):
        wsgi_app(scope, send)

    def start_response(status, headers):
        seen.append((int(status[:3]), dict(headers).get("Retry-After")))

    async def send(message):
        if "status" in message:
            seen.append((message["status"], dict(message["headers"]).get(b"retry-after", b"").decode()))

    if kind == "wsgi":
        environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/café".encode().decode("latin-1"), "size": 7}
        list(wsgi.BulkheadMiddleware(wsgi_app, bulkhead, **settings)(environ, start_response))
    else:
        scope = {"type": "http", "method": "GET", "path": "/café", "size": 7}
        asyncio.run(asgi.BulkheadMiddleware(asgi_app, bulkhead, **settings)(scope, None, send))
    return seen[0]


both_middlewares = pytest.mark.parametrize("kind", ["asgi", "wsgi"])


@both_middlewares
def test_a_bulkhead_may_be_a_name_and_its_permits_are_labelled_with_the_request(kind, local_bulkheads):
    local_bulkheads.declare("web", 1)
    for bulkhead in ("web", asgi.Limit("web"), lambda request: "web"):
        assert call_through(kind, bulkhead).label == "GET /café"


@both_middlewares
def test_options_may_be_functions_of_the_request_and_a_limits_come_first(kind):
    limit = asgi.Limit(LocalBulkhead(1), label=lambda request: request["size"], key="inner")
    call = call_through(kind, limit, cost=lambda request: {"tokens": request["size"]}, key="outer")
    assert (call.cost, call.label, call.key) == ({"tokens": 7}, "7", "inner")
    assert call_through(kind, LocalBulkhead(1), cost=lambda request: {"tokens": -1})[0] == 400


@both_middlewares
def test_retry_after_is_the_errors_own_if_it_has_one(kind):
    bulkhead = LocalBulkhead(1)
    with bulkhead.permit() as permit:
        permit.overloaded(retry_after=50)
    status, retry_after = call_through(kind, bulkhead, retry_after=3)
    assert (status, 30 < int(retry_after) <= 50) == (503, True)
    assert call_through(kind, LocalBulkhead(0), retry_after=3) == (503, "3")


def test_the_503_has_cors_headers_and_preflights_pass_in_the_documented_order():
    app = FastAPI()
    app.add_middleware(asgi.BulkheadMiddleware, bulkhead=LocalBulkhead(0))
    app.add_middleware(CORSMiddleware, allow_origins=["https://shop.example"])

    async def main():
        transport, origin = httpx.ASGITransport(app), {"Origin": "https://shop.example"}
        async with httpx.AsyncClient(transport=transport, base_url="http://app", headers=origin) as client:
            return await client.get("/"), await client.options(
                "/", headers={"Access-Control-Request-Method": "GET"}
            )

    refusal, preflight = asyncio.run(main())
    assert (refusal.status_code, preflight.status_code) == (503, 200)
    assert refusal.headers["Access-Control-Allow-Origin"] == "https://shop.example"
