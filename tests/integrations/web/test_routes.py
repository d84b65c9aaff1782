"""The FastAPI dependency and the Django decorator on real servers, with plain and async handlers."""

import hashlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from bulkheads import PerKey, Rate
from tests.integrations.web.servers import HOST, drop, gunicorn, serving, uwsgi
from tests.support.pools import Pools
from tests.support.waiting import wait_until


def uvicorn_factory(app, port):
    return ["uvicorn", app, "--host", HOST, "--port", str(port), "--no-access-log", "--factory"]


WITH_MIDDLEWARE = {"WITH_MIDDLEWARE": "1"}
SERVERS = {
    "fastapi": (uvicorn_factory, "fastapi_app", {}),
    "django-uvicorn": (uvicorn_factory, "django_asgi", {}),
    "django-uvicorn-middleware": (uvicorn_factory, "django_asgi", WITH_MIDDLEWARE),
    "django-gunicorn-middleware": (gunicorn, "django_wsgi()", WITH_MIDDLEWARE),
    "django-uwsgi-middleware": (uwsgi, "django_wsgi()", WITH_MIDDLEWARE),
}
LONG = ("django-uvicorn-middleware", "django-uwsgi-middleware")


def on(*words):
    """The servers whose names have one of these words."""
    names = [name for name in SERVERS if any(word in name for word in words)]
    marked = [pytest.param(name, marks=[pytest.mark.long] * (name in LONG)) for name in names]
    return pytest.mark.parametrize("site", marked, indirect=True)


everywhere = on("")
both_styles = pytest.mark.parametrize("style", ["plain", "async"])


@pytest.fixture(scope="module")
def pools(shared_redis):
    with Pools(shared_redis.url) as pools:
        pools.create("routes", 0)
        yield pools


@pytest.fixture(scope="module")
def start(pools, tmp_path_factory):
    sites = {}

    def start(name):
        if name not in sites:
            server, app, env = SERVERS[name]
            app, directory = f"tests.integrations.web.routes:{app}", tmp_path_factory.mktemp(name)
            sites[name] = stack.enter_context(serving(server, app, directory, pools.env | env))
        return sites[name]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def site(request, start, pools, tmp_path):
    """It fails a test that leaks a permit, or leaves one to the garbage collector."""
    site = start(request.param)
    logged = len(site.process.log())
    site.new_log = lambda: site.process.log()[logged:]
    yield site
    (tmp_path / "go").touch()
    site.hang_up()
    wait_for_use(pools, 0)
    assert "generator" in request.node.name or "dropped" not in site.new_log()


@pytest.fixture
def go(tmp_path):
    """Touch it to let the waiting handlers end."""
    return tmp_path / "go"


def limit(pools, *sizes, **limits):
    return pools.create("routes", *sizes, **limits)


def wait_for_use(pools, in_use, queued=0):
    wait_until(lambda: pools.use("routes") == (in_use, queued), message=f"{in_use} in use, {queued} queued")


def let_it_listen(site):
    """A queued request is read only after 20 ms, by which time a later one has timed out."""
    assert site.get("/limited/plain/", {"timeout": "0.03"}).status == 503


def began(go):
    wait_until(go.with_suffix(".began").exists)


@everywhere
@both_styles
def test_a_handler_runs_under_a_permit_that_is_labelled_with_its_route(site, pools, style, go):
    limit(pools, 1)
    connection = site.send(f"/limited/{style}/slow/7?until={go}")
    began(go)
    [claim] = pools.claims("routes")
    assert claim.label in (f"GET /limited/{style}/slow/{{number}}", f"GET /limited/{style}/slow/<int:number>")
    go.touch()
    assert connection.getresponse().read() == b"held"


@everywhere
@both_styles
def test_a_refusal_is_a_503_before_any_stream_or_the_users_own_response(site, pools, style, go):
    limit(pools, 0)
    response = site.get(f"/limited/{style}/stream?until={go}")
    assert (response.status, response.headers["Retry-After"]) == (503, "7")
    assert pools.namespace not in response.text
    response = site.get(f"/limited/{style}/", {"own": "1"})
    assert (response.status, "full" in response.text) == (429, True)
    assert "ERROR" not in site.new_log()  # Django mails the admins about each error.


@everywhere
def test_options_come_from_the_request_and_a_rate_sets_retry_after(site, pools, request):
    bulkhead = limit(pools, 2, per_key=PerKey(1, 0, rates=[Rate("tokens", 100, 1000, burst=10)]))
    key = request.node.name
    with bulkhead.acquire(key="busy", cost={"tokens": 0}):
        assert "key_full" in site.get("/limited/plain/", {"key": "busy", "own": "1"}).text
    assert site.get("/limited/plain/", {"key": key, "cost": "10"}).text == "held"
    wait_for_use(pools, 0)
    response = site.get("/limited/plain/", {"key": key, "cost": "10"})
    assert response.status == 503
    assert 60 < int(response.headers["Retry-After"]) < 120
    response = site.get("/limited/plain/", {"key": "k" * 513})
    assert (response.status, "key must be" in response.text) == (400, True)


@everywhere
@both_styles
def test_a_stream_holds_its_permit_until_its_last_chunk(site, pools, style, go):
    limit(pools, 1)
    response = site.send(f"/limited/{style}/stream?until={go}").getresponse()
    assert response.read(5) == b"....."
    assert site.get(f"/limited/{style}/").status == 503
    go.touch()
    assert response.read().endswith(b"held")


@everywhere
@both_styles
@pytest.mark.parametrize("body", [None, b"text"], ids=["GET", "POST"])
def test_a_client_that_waited_and_then_leaves_in_mid_stream_frees_its_permit(site, pools, style, go, body):
    limit(pools, 0, 2)
    connection = site.send(f"/limited/{style}/stream?until={go}", method="POST" if body else "GET", body=body)
    wait_for_use(pools, 0, 1)
    let_it_listen(site)
    limit(pools, 1)
    assert connection.sock.recv(1)
    drop(connection)
    wait_for_use(pools, 0)


@on("fastapi", "uvicorn")
@both_styles
@pytest.mark.parametrize("body", [None, b"x" * 100_000], ids=["no body", "a body"])
def test_a_queued_client_that_leaves_gives_up_its_place(site, pools, style, body):
    admitted = limit(pools, 0, 1).status().admitted
    connection = site.send(f"/limited/{style}/digest", method="POST", body=body)
    wait_for_use(pools, 0, 1)
    drop(connection)
    wait_for_use(pools, 0, 0)
    assert site.get("/healthz").status == 200
    assert pools.inspect("routes").status.admitted == admitted


@everywhere
@both_styles
def test_a_handler_whose_client_left_is_counted_until_its_thread_ends(site, pools, style, go):
    limit(pools, 1)
    connection = site.send(f"/limited/{style}/slow/1?until={go}")
    began(go)
    drop(connection)
    assert [site.get(f"/limited/{style}/").status for _ in range(3)] == [503] * 3
    go.touch()
    wait_for_use(pools, 0)


@everywhere
@pytest.mark.parametrize("size", [1000, 3_000_000])
def test_a_queued_post_gets_its_whole_body(site, pools, size):
    limit(pools, 0, 2)
    body = random.Random(size).randbytes(size)
    with ThreadPoolExecutor() as threads:
        response = threads.submit(site.get, "/limited/async/digest", method="POST", body=body)
        wait_for_use(pools, 0, 1)
        let_it_listen(site)
        limit(pools, 1)
        assert response.result().text == hashlib.sha256(body).hexdigest()


@everywhere
@both_styles
def test_a_handler_that_fails_frees_its_permit(site, pools, style):
    limit(pools, 1)
    assert site.get(f"/limited/{style}/fail").status == 500
    wait_until(lambda: "KeyError" in site.new_log())


@on("fastapi")
def test_waiters_take_no_thread_so_other_routes_answer(site, pools, go):
    limit(pools, 2, 100)
    connections = [site.send(f"/limited/plain/slow/1?until={go}") for _ in range(80)]
    wait_for_use(pools, 2, 78)
    assert int(site.get("/threads").text) < 20
    go.touch()
    assert [each.getresponse().read() for each in connections] == [b"held"] * 80


@on("fastapi")
def test_a_websocket_holds_its_permit_while_it_is_open(site, pools):
    def websocket(stack):
        transport = stack.enter_context(socket.create_connection((HOST, site.port)))
        return stack.enter_context(connect(f"ws://{HOST}:{site.port}/limited/socket", sock=transport))

    limit(pools, 1)
    with ExitStack() as stack:
        first = websocket(stack)
        first.send("hello")
        assert first.recv(15) == "hello held"
        assert pools.claims("routes")[0].label == "WebSocket /limited/socket"
        with pytest.raises(InvalidStatus, match="503"):
            websocket(stack)


@on("fastapi")
@pytest.mark.parametrize("taken_by", ["guard", pytest.param("with", marks=pytest.mark.long)])
def test_a_generator_that_starlette_abandons_gives_its_permit_back(site, pools, go, taken_by):
    limit(pools, 2, lease=10)
    connections = [site.send(f"/generator?until={go}&taken_by={taken_by}") for _ in range(2)]
    for connection in connections:
        assert connection.getresponse().read(1) == b"."
    wait_for_use(pools, 2)
    for connection in connections:
        drop(connection)
    wait_for_use(pools, 0)


@on("django")
@both_styles
def test_a_view_class_may_be_decorated_in_any_way(site, pools, style):
    ways = ["as_view", "class", "method", "method_decorator", "dispatch"]
    limit(pools, 1, 1)
    assert [site.get(f"/limited/{style}/{way}").text for way in ways] == ["held"] * 5
    limit(pools, 0)
    assert [site.get(f"/limited/{style}/{way}").status for way in ways] == [503] * 5


@on("django")
@both_styles
def test_a_template_is_rendered_under_the_permit(site, pools, style, go):
    limit(pools, 1)
    site.send(f"/limited/{style}/template?until={go}")
    began(go)
    assert pools.use("routes") == (1, 0)


@on("django")
def test_a_file_holds_its_permit_until_it_is_sent(site, pools, tmp_path):
    limit(pools, 1)
    (tmp_path / "large").write_bytes(bytes(30_000_000))
    response = site.send(f"/limited/plain/file?path={tmp_path / 'large'}").getresponse()
    assert pools.use("routes") == (1, 0)
    assert len(response.read()) == 30_000_000


@on("middleware")
@both_styles
def test_a_response_that_a_middleware_replaces_frees_its_permit(site, pools, style, go):
    limit(pools, 1)
    assert site.get(f"/limited/{style}/stream?until={go}&replace").text == "replaced"
    wait_for_use(pools, 0)
