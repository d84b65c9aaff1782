"""Real servers for the tests. A session is one pytest-xdist worker."""

import gc
import os
import sys

import pytest

from bulkheads_operator.sandbox import ApiServer
from tests.support import rest
from tests.support.pools import Pools
from tests.support.proxy import FaultProxy
from tests.support.redis_server import RedisServer


def pytest_configure():
    # Many containers turn bytecode off. The tests start hundreds of Pythons, which would each compile anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # The API server, etcd, kubectl and Helm then spend a quarter less on collecting and on idle threads.
    os.environ.update(GOGC="400", GOMAXPROCS="1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import stays for good, so no garbage collection need go through it, then or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """The tests of an API server keep the cores busy, so they run after those with tight time bounds."""
    items.sort(key=lambda item: "api_server" in item.fixturenames)


@pytest.fixture
def redis_server(tmp_path):
    """A Redis of the test's own, to break as it likes."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    """A Redis for tests that use names of their own and leave the server alone."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def pools(shared_redis):
    """Makes pools in a fresh namespace of `shared_redis`, with no operator."""
    with Pools(shared_redis.url) as pools:
        yield pools


@pytest.fixture
def proxy(redis_server):
    """A fault proxy in front of `redis_server`."""
    with FaultProxy(redis_server) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    """An API server with the CRD installed and no operator."""
    with ApiServer(tmp_path_factory.mktemp("api-server")) as server:
        yield server


@pytest.fixture
def namespace(api_server):
    """The name of a new namespace. Its Bulkheads go with the test, so no later operator meets them."""
    name = rest.create_namespace(api_server)
    yield name
    rest.delete_bulkheads(api_server, name)
