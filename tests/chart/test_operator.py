"""The operator as the chart runs it: its variables, its ServiceAccount's rights and its Redis user."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from bulkheads import Bulkhead, BulkheadNotFoundError, Client
from bulkheads.pool.admin import PoolAdmin
from bulkheads_operator.sandbox.ports import HOST
from tests.chart.release import RENDERED_SECRETS, Release
from tests.support.proxy import FaultProxy
from tests.support.rest import apply_bulkhead
from tests.support.waiting import wait_until


def pool(server, name):
    with PoolAdmin(server.url) as admin:
        return admin.inspect(name)


def wait_for_limit(server, name, limit, timeout=30):
    """A limit of None means that the pool is deleted."""

    def enforced():
        state = pool(server, name)
        return state.status.max_parallelization if state and not state.deleted else None

    wait_until(lambda: enforced() == limit, timeout, f"{name} to have the limit {limit}", interval=0.05)


def wait_for_status(release, name, **wanted):
    namespace, _, name = name.partition("/")

    def reported():
        resource = release.get(f"bulkhead/{name}", namespace)
        status = resource["status"]
        status |= {each["type"]: each["status"] for each in status.get("conditions", [])}
        return (
            status["observedGeneration"] == resource["metadata"]["generation"]
            and wanted.items() <= status.items()
        )

    wait_until(reported, 30, f"the status {wanted}", interval=0.1)


@pytest.mark.parametrize("confined", [False, True], ids=["all-namespaces", "listed-namespaces"])
def test_the_charts_rights_are_enough_for_a_bulkheads_whole_life(release, new_namespace, confined):
    api, shop = release.api, new_namespace()
    name = f"{shop}/payments"
    release.deploy(clientNamespaces=[shop], watchNamespaces=[shop] if confined else [], logFormat="json")
    with release.running() as (server, operator):
        apply_bulkhead(api, name, maxParallelization=2)
        wait_for_status(release, name, Ready="True", maxParallelization=2)
        with Client(release.client_url(shop, server)) as client:
            payments = Bulkhead(name, client=client)
            payments.wait_ready(30)
            with payments.permit():
                api.kubectl("scale", "bulkhead/payments", "--replicas=5", "--namespace", shop)
                wait_for_status(release, name, maxParallelization=5, inUse=1)
            wait_until(lambda: release.get("event", shop)["items"], message="an Event", interval=0.1)
            api.kubectl("delete", "bulkhead/payments", "--namespace", shop)
            wait_for_limit(server, name, None)
            with pytest.raises(BulkheadNotFoundError):
                payments.acquire()
        operator.stop()
        assert operator.returncode == 0
        assert "forbidden" not in operator.log().lower()
        assert all(isinstance(json.loads(line), dict) for line in operator.log().splitlines())


@pytest.mark.long
def test_the_operator_stays_alive_without_redis_and_refills_it(release):
    name = f"{release.namespace}/payments"
    release.deploy()
    apply_bulkhead(release.api, name, maxParallelization=2)
    with release.running() as (server, operator):
        wait_for_limit(server, name, 2)
        server.kill()
        wait_for_status(release, name, Ready="False")
        assert operator.probe("liveness")
        server.start()
        wait_for_limit(server, name, 2)
        wait_for_status(release, name, Ready="True")


@pytest.mark.long
def test_a_bulkhead_deleted_while_the_operator_is_down_goes_at_once_and_its_pool_later(release):
    gone, kept = f"{release.namespace}/gone", f"{release.namespace}/kept"
    release.deploy()
    for name in (gone, kept):
        apply_bulkhead(release.api, name, maxParallelization=2)
    with release.running() as (server, operator):
        wait_for_limit(server, gone, 2)
        operator.kill()
        release.api.kubectl("delete", "bulkhead/gone", "--namespace", release.namespace, "--timeout=15s")
        # The pool is still this installation's to delete, though its ServiceAccount is new.
        release.helm("uninstall", "bulkheads")
        release.deploy()
        with release.operator(server):
            wait_for_limit(server, gone, None)
            wait_for_limit(server, kept, 2)


@pytest.mark.timeout(200)
@pytest.mark.long
def test_edits_arrive_although_the_watch_has_gone_silent(release):
    api, name = release.api, f"{release.namespace}/payments"
    release.deploy(**RENDERED_SECRETS)
    apply_bulkhead(api, name, maxParallelization=2)
    with ExitStack() as stack:
        server = stack.enter_context(release.redis())
        doomed = stack.enter_context(FaultProxy(SimpleNamespace(host=HOST, port=api.port)))
        route = SimpleNamespace(host=HOST, port=doomed.port)
        front = stack.enter_context(FaultProxy(route))
        stack.enter_context(release.operator(server, api_port=front.port))
        apply_bulkhead(api, name, maxParallelization=3)
        wait_for_status(release, name, maxParallelization=3)

        # As when a firewall forgets its connections: the open ones hear nothing more, and new ones work.
        route.port = api.port
        doomed.black_hole()
        apply_bulkhead(api, name, maxParallelization=4)
        wait_for_limit(server, name, 4, timeout=120)
        wait_for_status(release, name, maxParallelization=4)


@pytest.mark.long
def test_the_operator_outlasts_the_api_server_and_repairs_redis_meanwhile(own_api_server, tmp_path):
    api, name = own_api_server, "default/payments"
    release = Release(api, "default", tmp_path)
    release.deploy()
    apply_bulkhead(api, name, maxParallelization=2)
    with release.running() as (server, operator):
        wait_for_status(release, name, Ready="True")
        api.process.kill()
        server.call("FLUSHALL")
        wait_for_limit(server, name, 2)
        api.process.start()
        apply_bulkhead(api, name, maxParallelization=3)
        wait_for_limit(server, name, 3, timeout=60)
        wait_for_status(release, name, Ready="True", maxParallelization=3)
        assert operator.running


@pytest.mark.long
def test_two_installations_share_a_redis_and_leave_each_others_pools_alone(new_release, redis_server):
    first, second = releases = new_release(), new_release()
    for release in releases:
        url = f"--from-literal=BULKHEADS_REDIS_URL={redis_server.url}"
        release.api.kubectl("create", "secret", "generic", "shared", url, "--namespace", release.namespace)
        release.deploy(externalRedis={"existingSecret": "shared"}, watchNamespaces=[release.namespace])
        apply_bulkhead(release.api, f"{release.namespace}/payments", maxParallelization=2)
    theirs, orphan = f"{first.namespace}/payments", f"{second.namespace}/payments"
    with first.operator(redis_server), second.operator(redis_server):
        for name in (theirs, orphan):
            wait_for_limit(redis_server, name, 2)
    before = pool(redis_server, theirs)

    # Now the second sees both pools without a resource, and must sweep only its own.
    for release in releases:
        release.api.kubectl("delete", "bulkhead/payments", "--namespace", release.namespace)
    second.deploy(externalRedis={"existingSecret": "shared"})
    with second.operator(redis_server):
        wait_for_limit(redis_server, orphan, None)
        apply_bulkhead(second.api, theirs, maxParallelization=9)
        foreign = '--for=jsonpath={.status.conditions[?(@.type=="Ready")].reason}=ForeignPool'
        first.api.kubectl("wait", foreign, "bulkhead/payments", "--namespace", first.namespace)
    after = pool(redis_server, theirs)
    assert (after.revision, after.deleted, after.status.max_parallelization) == (before.revision, False, 2)
