"""Both middlewares on real servers: FastAPI on uvicorn, and Flask on gunicorn with --preload and on uWSGI."""

import hashlib
import random
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from bulkheads import Limits, PerKey
from tests.integrations.web.servers import HOST, ROOT, drop, gunicorn, serving, uvicorn, uwsgi
from tests.support.waiting import wait_until

APPS = {
    "asgi": (
        lambda app, port: [*uvicorn(app, port), "--factory"],
        "tests.integrations.web.apps:fastapi_app",
    ),
    "wsgi": (gunicorn, "tests.integrations.web.apps:flask_app()"),
}
UWSGI = pytest.param("uwsgi", marks=pytest.mark.long)
only_asgi = pytest.mark.parametrize("site", ["asgi"], indirect=True)
only_wsgi = pytest.mark.parametrize("site", ["wsgi", UWSGI], indirect=True)


@pytest.fixture(scope="module")
def sites(shared_redis, tmp_path_factory):
    env = {"BULKHEADS_REDIS_URL": shared_redis.url}
    with (
        serving(*APPS["asgi"], tmp_path_factory.mktemp("asgi"), env) as asgi,
        serving(*APPS["wsgi"], tmp_path_factory.mktemp("wsgi"), env) as wsgi,
    ):
        yield {"asgi": asgi, "wsgi": wsgi}


@pytest.fixture(scope="module")
def uwsgi_site(shared_redis, tmp_path_factory):
    env = {"BULKHEADS_REDIS_URL": shared_redis.url}
    with serving(uwsgi, APPS["wsgi"][1], tmp_path_factory.mktemp("uwsgi"), env) as site:
        yield site


@pytest.fixture(params=[*APPS, UWSGI])
def site(request):
    is_uwsgi = request.param == "uwsgi"
    site = (
        request.getfixturevalue("uwsgi_site") if is_uwsgi else request.getfixturevalue("sites")[request.param]
    )
    yield site
    site.hang_up()


@pytest.fixture
def web(pools):
    """The headers that choose the pool `web`."""
    return {"bulkhead": f"{pools.namespace}/web"}


@pytest.fixture
def go(tmp_path):
    """Touch it to let the waiting handlers end."""
    yield tmp_path / "go"
    (tmp_path / "go").touch()


def wait_for_use(pools, in_use, queued=0):
    wait_until(lambda: pools.use("web") == (in_use, queued), message=f"{in_use} in use, {queued} queued")


def test_a_handler_sees_its_permit_which_is_then_released(site, pools, web):
    pools.create("web", 1)
    assert site.get("/", web).text == "held"
    wait_for_use(pools, 0)


def test_a_refusal_is_a_503_with_retry_after_or_the_users_own_response(site, pools, web):
    pools.create("web", 0)
    response = site.get("/", web)
    assert (response.status, response.headers["Retry-After"]) == (503, "7")
    assert pools.namespace not in response.text
    assert site.get("/", web, method="HEAD").status == 503
    response = site.get("/", {**web, "own": "1"})
    assert (response.status, response.text) == (429, "full")


def test_a_missing_bulkhead_is_a_503_and_is_logged_once(site, pools, web):
    assert [site.get("/", web).status for _ in range(6)] == [503] * 6
    assert 1 <= site.process.log().count(f"{web['bulkhead']} was not found") <= 2  # gunicorn has two workers


def test_the_options_come_from_the_request(site, pools, web):
    bulkhead = pools.create("web", 3, 1, per_key=PerKey(1, 0))
    own = {**web, "own": "1"}
    with bulkhead.acquire(key="é {a}"):
        assert site.get("/", {**own, "key": "é {a}"}).text == "key_full"
        assert site.get("/", {**own, "weight": "4"}).text == "too_heavy"
        assert site.get("/", {**own, "weight": "3", "timeout": "0"}).text == "timeout"
        assert site.get("/", {**own, "key": "b"}).text == "held"


@pytest.mark.parametrize(
    "option", [{"key": "k" * 513}, {"weight": "0"}, {"priority": "1001"}, {"timeout": "-1"}], ids=min
)
def test_an_option_out_of_bounds_is_a_400_and_the_handler_does_not_run(site, pools, web, option):
    bulkhead = pools.create("web", 1)
    response = site.get("/", {**web, **option})
    assert response.status == 400
    assert min(option) in response.text
    assert bulkhead.status().admitted == 0


def test_a_failing_choice_is_a_500_and_lets_nothing_through(site, pools, web):
    pools.create("web", 1)
    assert site.get("/", {**web, "weight": "heavy"}).status == 500


def test_the_applications_own_bulkhead_error_is_not_a_503(site, pools, web):
    pools.create("web", 1)
    assert site.get("/inner-refusal", web).status == 500
    wait_for_use(pools, 0)


def test_a_stream_holds_its_permit_until_its_last_chunk(site, pools, web, tmp_path, go):
    pools.create("web", 1, 1)
    first = site.send(f"/stream?until={tmp_path / 'first'}", web).getresponse()
    second = site.send(f"/stream?until={go}", web)
    wait_for_use(pools, 1, 1)
    assert first.read(10) == b"." * 10
    assert pools.use("web") == (1, 1)
    (tmp_path / "first").touch()
    assert first.read().endswith(b"held")
    wait_for_use(pools, 1, 0)
    go.touch()
    assert second.getresponse().read().endswith(b"held")
    wait_for_use(pools, 0)
    assert pools.inspect("web").released == 2


def test_a_client_that_leaves_in_mid_stream_frees_its_permit(site, pools, web, go):
    pools.create("web", 1)
    connection = site.send(f"/stream?until={go}", web)
    assert connection.sock.recv(12) == b"HTTP/1.1 200"
    drop(connection)
    wait_for_use(pools, 0)


def test_a_handler_whose_client_left_is_counted_until_it_ends(site, pools, web, go):
    pools.create("web", 1)
    connection = site.send(f"/slow?until={go}", web)
    wait_for_use(pools, 1)
    drop(connection)
    assert site.get("/", web).status == 503
    go.touch()
    wait_for_use(pools, 0)


@only_asgi
@pytest.mark.parametrize("body", [None, b"x" * 100_000], ids=["no body", "a body"])
def test_a_queued_client_that_leaves_gives_up_its_place(site, pools, web, body):
    bulkhead = pools.create("web", 0, 1)
    site.get("/healthz")  # The server logs an earlier test's error only after its response.
    logged = site.process.log()
    connection = site.send("/digest", web, method="POST", body=body)
    wait_for_use(pools, 0, 1)
    drop(connection)
    wait_for_use(pools, 0, 0)
    assert site.get("/healthz").status == 200
    assert bulkhead.status().admitted == 0
    assert site.process.log() == logged


@only_wsgi
def test_a_queued_client_that_left_leaks_nothing(site, pools, web, go):
    pools.create("web", 0, 1)
    connection = site.send(f"/stream?until={go}", web)
    wait_for_use(pools, 0, 1)
    drop(connection)
    pools.resize("web", max_parallelization=1)
    wait_for_use(pools, 0, 0)


@pytest.mark.parametrize("size", [0, 1000, 20_000_000])
def test_a_queued_post_gets_its_whole_body(site, pools, web, size):
    pools.create("web", 0, 2)
    body = random.Random(size).randbytes(size)
    with ThreadPoolExecutor() as threads:
        response = threads.submit(site.get, "/digest", web, method="POST", body=body)
        wait_for_use(pools, 0, 1)
        assert site.get("/", {**web, "timeout": "1"} if size else {**web, "timeout": "0"}).status == 503
        pools.resize("web", max_parallelization=1)
        assert response.result().text == hashlib.sha256(body).hexdigest()


@only_asgi
def test_a_queued_upload_is_not_read_without_bound(site, pools, web):
    pools.create("web", 0, 1)
    size = 200_000_000
    connection = site.send("/digest", {**web, "Content-Length": str(size)}, method="POST")
    connection.sock.settimeout(1)
    with pytest.raises(TimeoutError):
        for _ in range(size // 1_000_000):
            connection.sock.sendall(bytes(1_000_000))
    pools.resize("web", max_parallelization=1)
    drop(connection)
    wait_for_use(pools, 0, 0)


@only_wsgi
def test_a_file_holds_its_permit_until_it_is_sent(site, pools, web, tmp_path):
    pools.create("web", 1)
    (tmp_path / "large").write_bytes(bytes(50_000_000))
    response = site.send(f"/file?path={tmp_path / 'large'}", web).getresponse()
    assert pools.use("web") == (1, 0)
    assert len(response.read()) == 50_000_000
    wait_for_use(pools, 0)


def test_an_exempt_path_answers_while_the_pool_and_its_queue_are_full(site, pools, web, go):
    pools.create("web", 1, 1)
    for _ in range(2):
        site.send(f"/slow?until={go}", web)
    wait_for_use(pools, 1, 1)
    assert site.get("/", web).status == 503
    assert site.get("/healthz", web).text == "free"


@pytest.mark.parametrize("kind", APPS)
def test_starting_probing_and_stopping_never_touch_redis(kind, proxy, tmp_path):
    proxy.black_hole()
    with serving(*APPS[kind], tmp_path / kind, {"BULKHEADS_REDIS_URL": proxy.url}) as site:
        assert site.get("/healthz").text == "free"
        assert proxy.accepted == 0
        response = site.get("/", {"bulkhead": "web"})
        assert response.status == 503
        assert str(proxy.port) not in response.text
        assert proxy.accepted > 0
        assert site.get("/healthz").text == "free"


@contextmanager
def websocket(site, headers):
    with socket.create_connection((HOST, site.port)) as transport:
        with connect(f"ws://{HOST}:{site.port}/socket", sock=transport, additional_headers=headers) as opened:
            yield opened


@only_asgi
def test_a_websocket_holds_its_permit_while_it_is_open(site, pools, web):
    pools.create("web", 1)
    with websocket(site, web) as first:
        first.send("hello")
        assert first.recv(15) == "hello held"
        for headers, status in ((web, 503), ({**web, "own": "1"}, 429)):
            with pytest.raises(InvalidStatus) as refused, websocket(site, headers):
                pass
            assert refused.value.response.status_code == status
    wait_for_use(pools, 0)


@only_asgi
def test_a_queued_websocket_may_leave_or_wait_for_its_turn(site, pools, web):
    pools.create("web", 0, 2)
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    headers = {**web, **upgrade, "Sec-WebSocket-Key": uuid.uuid4().hex[:21] + "A=="}
    leaver, stayer = site.send("/socket", headers), site.send("/socket", headers)
    wait_for_use(pools, 0, 2)
    drop(leaver)
    wait_for_use(pools, 0, 1)
    pools.resize("web", max_parallelization=1)
    assert stayer.getresponse().status == 101


@pytest.mark.parametrize(
    ("server", "app"),
    [
        (uvicorn, "fastapi_app:app"),
        (gunicorn, "flask_app:app"),
        pytest.param(gunicorn, "django_app:app", marks=pytest.mark.long),
    ],
)
def test_the_examples_limit_each_tenant(server, app, pools, tmp_path):
    examples = ROOT / "examples" / "web"
    limits = Limits.from_spec(yaml.safe_load((examples / "bulkhead.yaml").read_text())["spec"])
    reports = pools.create("reports", limits.max_parallelization, 0, per_key=limits.per_key)
    with serving(server, app, tmp_path, pools.env, examples) as site, reports.acquire(key="acme"):
        assert site.get("/report", {"X-Tenant": "acme"}).status == 503
        assert site.get("/report").text.splitlines()[-1] == "row 4"
