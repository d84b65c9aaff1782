"""Starting and stopping, time limits, and upstreams that fail."""

import signal
import socket
import ssl
import sys

import pytest
import trustme
from click.testing import CliRunner

from bulkheads.cli import main
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from tests.support.background import in_background
from tests.support.upstream import Upstream
from tests.support.waiting import wait_until


def is_refused(address):
    with socket.socket() as client:
        return client.connect_ex(address) != 0


def test_sigterm_lets_uploads_streams_and_waiters_finish(start_proxy, own_upstream, pools):
    pools.create("api", 2, 1)
    proxy = start_proxy(own_upstream.url)
    idle = proxy.connect()
    uploader = proxy.send("/", "Content-Length: 4", method="POST")
    uploader.socket.sendall(b"te")
    upload = own_upstream.next()
    reader = proxy.send()
    stream = own_upstream.next()
    stream.begin_stream()
    waiter = proxy.send()
    wait_until(lambda: pools.use("api") == (2, 1))

    proxy.process.send_signal(signal.SIGTERM)
    wait_until(lambda: is_refused(proxy.address))
    uploader.socket.sendall(b"xt")
    assert upload.body() == b"text"
    upload.answer(201)
    own_upstream.next().answer(202)
    for client, status in ((uploader, 201), (waiter, 202)):
        response = client.response()
        assert (response.status, response.header("Connection")) == (status, "close")
    in_background(lambda: (stream.stream(bytes(3_000_000)), stream.end_stream()))
    assert reader.response().body() == b"first" + bytes(3_000_000)
    assert idle.file.read() == b""
    wait_until(lambda: proxy.process.returncode == 0, message=proxy.process.log)
    assert pools.use("api") == (0, 0)


def test_a_second_signal_ends_it_at_once_and_frees_its_permits(start_proxy, own_upstream, pools):
    pools.create("api", 1)
    proxy = start_proxy(own_upstream.url)
    proxy.send()
    own_upstream.next()
    proxy.process.send_signal(signal.SIGINT)
    wait_until(lambda: "stopping" in proxy.process.log())
    proxy.process.send_signal(signal.SIGINT)
    wait_until(lambda: not proxy.process.running)
    assert pools.use("api") == (0, 0)


def test_a_silent_upstream_is_given_up_on(start_proxy, own_upstream, pools):
    pools.create("api", 3)
    proxy = start_proxy(own_upstream.url, "--upstream-timeout", "1s")
    own_upstream.handler = lambda arrival: b"/stream" in arrival.first_line and arrival.begin_stream()
    unanswered, begun = proxy.send(), proxy.send("/stream")
    unread = proxy.send("/", f"Content-Length: {1 << 30}", method="POST")
    in_background(unread.socket.sendall, bytes(30 << 20))
    assert (unanswered.response().status, unread.response().status) == (504, 504)
    with pytest.raises((EOFError, ConnectionError)):
        begun.response().body()
    wait_until(lambda: pools.use("api") == (0, 0))


def test_a_client_that_stalls_loses_its_connection_and_its_permit(start_proxy, own_upstream, pools):
    pools.create("api", 2)
    proxy = start_proxy(own_upstream.url, "--client-timeout", "1s")
    own_upstream.handler = lambda arrival: (
        b"GET" in arrival.first_line and arrival.answer(200, bytes(30 << 20))
    )
    idle, half_a_head = proxy.connect(), proxy.connect()
    half_a_head.socket.sendall(b"GET / HTTP/1.1\r\n")
    assert proxy.send().response().status == 200
    assert proxy.send("/", "Content-Length: 4", method="POST").response().status == 408
    garbled = proxy.send("/", "Transfer-Encoding: chunked", method="POST")
    wait_until(lambda: any(each.header("Transfer-Encoding") for each in own_upstream.arrivals))
    garbled.socket.sendall(b"no size\r\n")
    assert garbled.response().status in (400, 408)
    assert (idle.file.read(), half_a_head.file.read()) == (b"", b"")
    wait_until(lambda: pools.use("api") == (0, 0))


def test_a_dead_upstream_is_a_502_and_the_health_port_serves_nothing_else(start_proxy, pools):
    pools.create("api", 1)
    with reserved_port() as dead, reserved_port() as health:
        proxy = start_proxy(f"http://{HOST}:{dead}", "--health-listen", f"{HOST}:{health}")
        assert [proxy.send().response().status for _ in range(2)] == [502, 502]
        assert proxy.process.log().count(f"Cannot connect to host {HOST}:{dead}") == 1
        statuses = [
            proxy.connect((HOST, health)).send(path).response().status for path in ("/_bulkheads/health", "/")
        ]
        assert statuses == [200, 404]


@pytest.mark.parametrize(
    ("name", "is_trusted", "status"), [(HOST, True, 302), (HOST, False, 502), ("other.invalid", True, 502)]
)
def test_the_upstreams_certificate_is_verified(start_proxy, pools, tmp_path, name, is_trusted, status):
    pools.create("api", 1)
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Upstream(tls) as upstream:
        upstream.answer_all(302, headers=["Location: /v1/next"])
        proxy = start_proxy(f"{upstream.url}/v1/", *["--ca-file", tmp_path / "ca.pem"] * is_trusted)
        response = proxy.send("/models").response()
        assert response.status == status
        if status == 502:
            assert "CERTIFICATE_VERIFY_FAILED" in proxy.process.log()
        else:
            assert upstream.arrivals[0].first_line == b"GET /v1/models HTTP/1.1"
            assert response.header("Location") == "/next"


def test_it_reaches_the_upstream_through_the_environments_proxy(start_proxy, own_upstream, pools):
    pools.create("api", 1)
    with Upstream() as forward_proxy:
        env = {"http_proxy": forward_proxy.url, "no_proxy": "", "NO_PROXY": ""}
        start_proxy(own_upstream.url, env=env).send("/a?b")
        assert forward_proxy.next().first_line == f"GET {own_upstream.url}/a?b HTTP/1.1".encode()


def test_connections_past_its_limit_are_refused_at_once(start_proxy, own_upstream, pools):
    pools.create("api", 1)
    own_upstream.answer_all()
    few_files = ("sh", "-c", 'ulimit -Sn 50 && ulimit -Hn 110 && exec "$@"', "sh")
    proxy = start_proxy(own_upstream.url, under=few_files)
    assert [proxy.send().response().status for _ in range(5)] == [200] * 5
    assert proxy.connect().response().status == 503
    proxy.hang_up()
    wait_until(lambda: proxy.send().response().status == 200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--upstream", "backend:8000"], "must be a URL"),
        (["--upstream", "http://backend:port"], "Port"),
        (["--upstream", "http://me:secret@backend"], "no login"),
        (["--upstream", "http://backend/?a=1"], "no query"),
        (["--listen", "8080"], "HOST:PORT"),
        (["--listen", ":8080"], "HOST:PORT"),
        (["--key-header", "X Tenant"], "name of a header"),
        (["--pause-scope", "key"], "needs --key-header"),
        (["--upstream-timeout", "0"], "above 0"),
        (["--ca-file", __file__], "no certificates"),
    ],
    ids=lambda each: each if isinstance(each, str) else each[0],
)
def test_wrong_arguments_are_named(arguments, message):
    result = CliRunner().invoke(main, ["proxy", "api", "--upstream", "http://backend.invalid", *arguments])
    assert (result.exit_code, message in result.output) == (2, True), result.output


def test_it_listens_on_loopback_unless_told_otherwise():
    context = main.commands["proxy"].make_context("proxy", ["api", "--upstream", "http://backend.invalid"])
    assert context.params["listen"] == ("127.0.0.1", 8080)


def test_without_its_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "bulkheads.cli.proxy.server", raising=False)
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    result = CliRunner().invoke(main, ["proxy", "api", "--upstream", "http://backend.invalid"])
    assert (result.exit_code, "extra `proxy`" in result.output) == (78, True)
