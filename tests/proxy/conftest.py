from contextlib import ExitStack

import pytest

from tests.proxy.rig import running_proxy
from tests.support.pools import Pools
from tests.support.upstream import Upstream
from tests.support.waiting import wait_until


@pytest.fixture(scope="session")
def shared(shared_redis, tmp_path_factory):
    with Pools(shared_redis.url) as pools, Upstream() as upstream:
        pools.create("api", 1)
        directory = tmp_path_factory.mktemp("proxy")
        with running_proxy(directory, pools.env, upstream.url, "--key-header", "X-Tenant") as proxy:
            yield proxy, upstream, pools


@pytest.fixture
def proxy(shared):
    """A proxy with default times, in front of `upstream`. Its one slot must be free at the end."""
    proxy, upstream, pools = shared
    pools.resize("api", max_parallelization=1, max_queueing=0)
    yield proxy
    proxy.hang_up()
    wait_until(lambda: pools.use("api") == (0, 0), message="the permits to come back")
    upstream.reset()


@pytest.fixture
def upstream(shared):
    return shared[1]


@pytest.fixture
def api(shared):
    """The pools that `proxy` uses."""
    return shared[2]


@pytest.fixture
def own_upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def start_proxy(pools, tmp_path_factory):
    """Starts a proxy of the test's own, on the bulkhead `api` of `pools`."""
    with ExitStack() as proxies:
        yield lambda *arguments, env=None, **options: proxies.enter_context(
            running_proxy(tmp_path_factory.mktemp("proxy"), pools.env | (env or {}), *arguments, **options)
        )
