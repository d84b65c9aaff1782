"""What reaches the upstream, and what comes back."""

import gzip
import random

import pytest

from tests.support.background import in_background
from tests.support.upstream import chunk


@pytest.mark.parametrize(
    "target",
    [
        "/a/../b/./c//d",
        "/%2f%2F%7e%zz+?b=2&a=%20+&a&=;",
        "/empty?",
        "//",
        "/a%0Ab",
        "/{a}|b?[c]=^",
        "/a#b",
    ],
)
def test_the_path_and_the_query_keep_their_bytes(proxy, upstream, target):
    proxy.send(target)
    assert upstream.next().first_line == f"GET {target} HTTP/1.1".encode("latin-1")


def test_headers_keep_their_order_their_repeats_and_their_bytes_and_none_is_added(proxy, upstream):
    headers = ["X-A: 1", "Cookie: b=2;a=1", "X-A: 2", "X-Latin: caf\xe9", "X-Utf8: caf\xc3\xa9", "X-Empty: "]
    client = proxy.send("/", *headers, "x-a: 3", method="POST", body=b"text")
    arrival = upstream.next()
    expected = [f"Host: {upstream.authority}", *headers, "X-A: 3", "Content-Length: 4"]
    assert (arrival.header_lines, arrival.body()) == ([each.encode("latin-1") for each in expected], b"text")

    head = b"Set-Cookie: a=1\r\nX-Latin: caf\xe9\r\nSet-Cookie: b=2\r\nDate: then\r\nContent-Length: 2"
    arrival.send(b"HTTP/1.1 299 Quite Fine\r\n%s\r\n\r\nok" % head)
    response = client.response()
    assert response.first_line == b"HTTP/1.1 299 Quite Fine"
    assert (response.header_lines, response.body()) == (head.split(b"\r\n"), b"ok")

    client.send()
    assert upstream.next().header("Cookie") is None


def test_hop_by_hop_headers_pass_neither_way(proxy, upstream):
    hops = [
        "Connection: X-Hop, Upgrade",
        "X-Hop: 1",
        "Keep-Alive: timeout=5",
        "TE: trailers",
        "Trailer: X-Sum",
    ]
    client = proxy.send("/", *hops, "Upgrade: h2c", "Proxy-Authorization: secret", method="PUT", body=b"text")
    arrival = upstream.next()
    assert ([line.split(b":")[0] for line in arrival.header_lines], arrival.body()) == (
        [b"Host", b"Content-Length"],
        b"text",
    )
    arrival.answer(200, b"ok", [*hops, "Proxy-Authenticate: Basic"])
    assert [line.split(b":")[0] for line in client.response().header_lines] == [b"Content-Length", b"Date"]


@pytest.mark.parametrize("size", [100, 3_000_000])
def test_compressed_bodies_are_left_as_they_are(proxy, upstream, size):
    packed = gzip.compress(random.Random(1).randbytes(size), 1)
    sending = in_background(lambda: proxy.send("/", "Content-Encoding: gzip", method="POST", body=packed))
    arrival = upstream.next()
    assert (arrival.header("Content-Encoding"), arrival.body()) == ("gzip", packed)
    in_background(arrival.answer, 200, packed, ["Content-Encoding: gzip"])
    response = sending.result(30).response()
    assert (response.header("Content-Encoding"), response.body()) == ("gzip", packed)


def test_both_bodies_stream_at_once_and_the_permit_lasts_to_the_end(proxy, upstream, api):
    client = proxy.send("/", "Transfer-Encoding: chunked", method="POST")
    client.socket.sendall(chunk(b"question"))
    arrival = upstream.next()
    up = arrival.pieces()
    assert next(up) == b"question"
    arrival.begin_stream(b"answer")
    down = client.response().pieces()
    assert next(down) == b"answer"
    client.socket.sendall(chunk(b"more") + chunk(b""))
    assert list(up) == [b"more"]
    assert api.use("api") == (1, 0)
    arrival.end_stream()
    assert list(down) == []
    upstream.answer_all()
    assert proxy.send().response().status == 200


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_reader_that_stops_holds_the_sender_back(proxy, upstream, direction):
    endless = f"Content-Length: {1 << 40}"
    client = proxy.send("/", *[endless] * (direction == "up"), method="POST")
    arrival = upstream.next()
    sender = client.socket if direction == "up" else arrival.connection
    if direction == "down":
        sender.sendall(f"HTTP/1.1 200 OK\r\n{endless}\r\n\r\n".encode())
    sender.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(100):
            sender.sendall(bytes(1 << 20))
    arrival.hang_up()


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 304), ("DELETE", 204)])
def test_a_response_without_a_body_ends_at_its_head(proxy, upstream, method, status):
    client = proxy.send(method=method)
    length = b"Content-Length: 5\r\n" if method == "HEAD" else b""
    upstream.next().send(b"HTTP/1.1 %d Fine\r\n%s\r\n" % (status, length))
    response = client.response()
    assert (response.status, response.header("Content-Length")) == (status, "5" if length else None)
    upstream.answer_all(201)
    assert client.send().response().status == 201


def test_a_stream_to_an_old_client_ends_with_its_connection(proxy, upstream):
    client = proxy.send("/", "Connection: keep-alive", version="1.0")
    arrival = upstream.next()
    arrival.begin_stream()
    assert client.response().status == 200
    arrival.end_stream()
    assert client.file.read() == b"first"


def test_a_response_that_breaks_off_does_not_look_whole(proxy, upstream):
    client = proxy.send()
    arrival = upstream.next()
    arrival.begin_stream()
    pieces = client.response().pieces()
    assert next(pieces) == b"first"
    arrival.hang_up()
    with pytest.raises((EOFError, ConnectionError)):
        next(pieces)


def test_an_upload_that_breaks_off_does_not_look_whole(proxy, upstream):
    client = proxy.send("/", "Transfer-Encoding: chunked", method="PUT")
    client.socket.sendall(chunk(b"half"))
    pieces = upstream.next().pieces()
    assert next(pieces) == b"half"
    client.close()
    with pytest.raises((EOFError, ConnectionError)):
        next(pieces)


def test_an_answer_that_comes_before_the_upload_has_ended_reaches_the_client(proxy, upstream):
    client = proxy.send("/", "Content-Length: 1000", method="POST")
    client.socket.sendall(b"start")
    upstream.next().answer(413)
    response = client.response()
    assert (response.status, response.header("Connection")) == (413, "close")


def test_a_client_that_expects_100_continue_hears_it_only_with_a_permit(proxy, upstream):
    headers = ("Expect: 100-continue", "Content-Length: 4")
    client = proxy.send("/", *headers, method="POST")
    assert client.response().status == 100
    refused = proxy.send("/", *headers, method="POST").response()
    assert (refused.status, refused.header("Connection")) == (503, "close")
    client.socket.sendall(b"text")
    arrival = upstream.next()
    assert (arrival.header("Expect"), arrival.body()) == (None, b"text")


def test_no_request_can_choose_another_upstream(proxy, upstream, own_upstream):
    other = own_upstream.authority
    own_upstream.answer_all(200, b"other")
    upstream.answer_all(200, b"fixed")
    for target in (f"//{other}/", f"/@{other}/", f"/\\{other}", f"/{own_upstream.url}/"):
        assert proxy.send(target, f"X-Forwarded-Host: {other}").response().body() == b"fixed"
    client = proxy.connect()
    client.socket.sendall(f"GET / HTTP/1.1\r\nHost: {other}\r\n\r\n".encode())
    assert client.response().body() == b"fixed"
    assert {arrival.header("Host") for arrival in upstream.arrivals} == {upstream.authority}

    for method, target in (("GET", f"{own_upstream.url}/"), ("GET", f"@{other}/"), ("CONNECT", other)):
        assert proxy.send(target, method=method).response().status == 400
    upstream.answer_all(302, headers=[f"Location: {own_upstream.url}/"])
    assert proxy.send().response().header("Location") == f"{own_upstream.url}/"
    assert own_upstream.arrivals == []


def test_a_redirect_to_the_upstream_leads_back_through_the_proxy(proxy, upstream):
    kept = [f"{upstream.url}//host/", f"{upstream.url}0/port", "relative"]
    for location, passed in [(f"{upstream.url}/new?a=1", "/new?a=1"), *zip(kept, kept, strict=True)]:
        upstream.answer_all(307, headers=[f"Location: {location}"])
        assert proxy.send().response().header("Location") == passed


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (["Connection: Upgrade", "Upgrade: websocket"], 501),
        (["Transfer-Encoding: gzip, chunked"], 501),
        (["Transfer-Encoding: chunked", "Content-Length: 3"], 400),
        (["Content-Length: 3", "Content-Length: 4"], 400),
        (["X-Long: " + "x" * 33_000], 400),
        ([f"X-{number}: x" for number in range(130)], 400),
        (["X-Tenant: a", "X-Tenant: b"], 400),
        (["X-Tenant: " + "x" * 1000], 400),
    ],
    ids=["websocket", "coding", "two framings", "two lengths", "long", "many", "two keys", "long key"],
)
def test_what_cannot_be_carried_is_refused(proxy, upstream, headers, status):
    assert proxy.send("/", *headers, method="POST").response().status == status
    assert upstream.arrivals == []


def test_a_large_header_passes_both_ways(proxy, upstream):
    large = "X-Token: " + "x" * 32_000
    upstream.answer_all(200, headers=[large])
    assert large.encode() in proxy.send("/", large).response().header_lines
    assert large.encode() in upstream.arrivals[0].header_lines


@pytest.mark.parametrize(
    "reply",
    [b"not HTTP\r\n\r\n", b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", b""],
    ids=["nonsense", "upgrade", "nothing"],
)
def test_an_upstream_that_gives_no_valid_answer_is_a_502(proxy, upstream, reply):
    client = proxy.send("/?secret=1", method="POST")
    arrival = upstream.next()
    arrival.connection.sendall(reply)
    arrival.hang_up()
    response = client.response()
    assert (response.status, response.header("Proxy-Status")) == (502, "bulkheads")
    assert "secret" not in proxy.process.log()


def test_a_malformed_chunk_of_the_upstream_breaks_the_response_off(proxy, upstream):
    client = proxy.send()
    arrival = upstream.next()
    arrival.begin_stream()
    pieces = client.response().pieces()
    assert next(pieces) == b"first"
    arrival.connection.sendall(b"no size\r\n")
    with pytest.raises((EOFError, ConnectionError)):
        next(pieces)


def test_a_response_that_ends_with_its_connection_arrives_whole(proxy, upstream):
    client = proxy.send()
    arrival = upstream.next()
    arrival.connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nold ")
    response = client.response()
    arrival.connection.sendall(b"style")
    arrival.hang_up()
    assert response.body() == b"old style"


def test_pipelined_requests_are_answered_in_order(proxy, upstream):
    upstream.handler = lambda arrival: arrival.answer(200, arrival.first_line + arrival.body())
    client = proxy.send("/1", method="POST", body=b"!").send("/2")
    assert [client.response().body() for _ in range(2)] == [b"POST /1 HTTP/1.1!", b"GET /2 HTTP/1.1"]
