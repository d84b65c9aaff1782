"""The bundled Redis's ACL, on real servers."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from bulkheads import Bulkhead, BulkheadUnavailableError, Client, Limits
from bulkheads.pool.admin import ABSENT, Change, PoolAdmin
from bulkheads.transport.failures import RedisFailure
from tests.chart.documented_acl import documented_rights
from tests.chart.release import RENDERED_SECRETS
from tests.support.cluster import Cluster
from tests.support.programs import REDIS_BUILDS
from tests.support.waiting import wait_until


def create_pools(url, *names):
    with PoolAdmin(url) as admin:
        admin.write_all([Change(name, Limits(1, 1), revision=ABSENT, intent="new") for name in names])


def use_fully(client_url, operator_url, name):
    """Hold, wait, list, revoke, hand over, release and delete."""
    with Client(client_url) as client, PoolAdmin(client_url) as tenant, ThreadPoolExecutor() as threads:
        bulkhead = Bulkhead(name, client=client)
        held = bulkhead.acquire(key="tenant")
        waiter = threads.submit(bulkhead.acquire, timeout=30)
        wait_until(lambda: bulkhead.status().queued == 1)
        assert tenant.revoke_all([(name, tenant.claims(name)[0].id)]) == [1]
        waiter.result().release()
        wait_until(lambda: held.lost)
        held.release()
    with PoolAdmin(operator_url) as operator:
        assert name in operator.names()
        assert operator.eviction_risk() is None
        operator.write(Change(name, Limits(1), revision=operator.inspect(name).revision, intent="delete"))
        assert operator.inspect(name).deleted


def refused(url, name):
    with Client(url) as client, pytest.raises(BulkheadUnavailableError) as caught:
        Bulkhead(name, client=client, when_unavailable="allow").acquire()
    return caught.value.misconfigured


@pytest.mark.parametrize("build", REDIS_BUILDS, ids=str)
def test_the_acl_allows_all_that_clients_and_the_operator_do(release, build):
    release.deploy(
        clientNamespaces=[release.namespace],
        redis={"password": "any text: \"'#@/ \\ é\n!"},
        secrets={"print": True},
    )
    name = f"{release.namespace}/payments"
    with release.redis(build=build) as server:
        create_pools(release.operator_url(server), name)
        use_fully(release.client_url(release.namespace, server), release.operator_url(server), name)
        assert server.call("ACL", "LOG") == []


def test_a_namespace_reaches_its_own_pools_and_those_it_is_given(release, new_namespace):
    shop, reports = new_namespace(), new_namespace()
    release.deploy(clientNamespaces=[shop, reports], clientAccess={reports: [shop]}, **RENDERED_SECRETS)
    alike = f"{shop}-2"
    with release.redis() as server:
        create_pools(release.operator_url(server), *(f"{each}/a" for each in (shop, reports, alike)))
        shops, reporters = release.client_url(shop, server), release.client_url(reports, server)
        assert refused(shops, f"{reports}/a")
        assert refused(shops, f"{alike}/a")
        assert refused(reporters, f"{alike}/a")
        with PoolAdmin(shops) as admin, pytest.raises(RedisFailure, match="NOPERM"):
            admin.names()
        with redis.Redis.from_url(shops) as raw:
            for command in (
                ["FLUSHALL"],
                ["SCRIPT", "FLUSH"],
                ["SPUBLISH", f"bulkheads:{{{reports}/a}}:", ""],
            ):
                with pytest.raises(redis.exceptions.NoPermissionError):
                    raw.execute_command(*command)
        for name in (f"{shop}/a", f"{reports}/a"):
            use_fully(reporters, release.operator_url(server), name)


def test_a_change_of_client_namespaces_reaches_redis_and_disturbs_no_other(release, new_namespace):
    shop, leaving, joining = new_namespace(), new_namespace(), new_namespace()
    release.deploy(clientNamespaces=[shop, leaving], **RENDERED_SECRETS)
    with release.redis() as server:
        create_pools(release.operator_url(server), f"{shop}/a", f"{leaving}/a", f"{joining}/a")
        withdrawn = release.client_url(leaving, server)

        def connections():
            return re.findall(rf"^id=(\d+) .* user=client-{shop} ", server.call("CLIENT", "LIST"), re.M)

        with (
            Client(release.client_url(shop, server)) as client,
            Bulkhead(f"{shop}/a", client=client).permit(),
        ):
            before = connections()
            release.deploy(clientNamespaces=[shop, joining], **RENDERED_SECRETS)
            release.mount_acl()
            server.call("ACL", "LOAD")
            assert connections() == before != []
        use_fully(release.client_url(joining, server), release.operator_url(server), f"{joining}/a")
        assert refused(withdrawn, f"{leaving}/a")


def test_the_acl_in_the_docs_is_the_charts(release):
    release.deploy(clientNamespaces=[release.namespace], **RENDERED_SECRETS)
    acl = release.secret("bulkheads-redis-server")["users.acl"].replace(release.namespace, "shop")
    rules = {words[1]: sorted(words[4:]) for words in map(str.split, acl.splitlines()) if words}
    for user in ("client-shop", "operator"):
        assert rules[user] == sorted(documented_rights(user=user))


def use_with_documented_rights(nodes, url, extra):
    users = ("client-shop", "operator")
    for node in nodes:
        for user in users:
            node.call("ACL", "SETUSER", user, "on", ">secret", *documented_rights(extra, user=user))
    shop, operator = (url.format(f"{user}:secret@{node.host}:{node.port}") for user in users)
    create_pools(operator, "shop/a", "reports/a")
    assert refused(shop, "reports/a")
    use_fully(shop, operator, "shop/a")


def test_the_acl_in_the_docs_works_in_a_cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        use_with_documented_rights(cluster.nodes, "redis+cluster://{}", "cluster")


def test_the_acl_in_the_docs_works_in_another_database(redis_server):
    use_with_documented_rights([redis_server], "redis://{}/3", "database")
