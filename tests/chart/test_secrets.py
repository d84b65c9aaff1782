"""The operator hands out and withdraws the client namespaces' Secrets, with the chart's rights."""

import json
import time
import uuid

import pytest

from tests.chart.documented_acl import documented_rights
from tests.chart.logins import refusal, wait_for_new_url, wait_until_refused
from tests.chart.release import CHART, RENDERED_SECRETS
from tests.chart.test_redis import create_pools, use_fully
from tests.support.matrices import first_only
from tests.support.programs import HELM_4, REDIS_BUILDS
from tests.support.rest import apply_bulkhead
from tests.support.waiting import wait_until


def unused_name():
    return f"chart-{uuid.uuid4().hex[:12]}"


def delete_namespace(api, name):
    """No controller runs here, so this does its part too."""
    api.kubectl("delete", "secrets", "--all", "--namespace", name)
    api.kubectl("delete", "namespace", name, "--wait=false")
    api.kubectl("delete", "secrets,roles,rolebindings", "--all", "--namespace", name)
    body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "spec": {"finalizers": []}}
    api.kubectl("replace", "--raw", f"/api/v1/namespaces/{name}/finalize", "-f-", stdin=json.dumps(body))
    api.kubectl("wait", "--for=delete", f"namespace/{name}")


def versions(release, *namespaces):
    places = [("bulkheads-redis-server", None), *(("bulkheads-redis", each) for each in namespaces)]
    return [release.get(f"secret/{name}", where)["metadata"]["resourceVersion"] for name, where in places]


@pytest.mark.parametrize("build", first_only(*REDIS_BUILDS), ids=str)
def test_the_operators_acl_is_the_documented_one_and_allows_all_that_is_needed(release, new_namespace, build):
    shop, reports = release.namespace, new_namespace()
    password = {"password": "any text: \"'#@/ \\ é\n!"}
    release.deploy(clientNamespaces=[shop, reports], clientAccess={reports: [shop]}, redis=password)
    with release.running(build=build) as (server, operator):
        shops, reporters = release.client_url(shop, server), release.client_url(reports, server)
        create_pools(release.operator_url(server), f"{shop}/a", f"{shop}/b")
        use_fully(shops, release.operator_url(server), f"{shop}/a")
        use_fully(reporters, release.operator_url(server), f"{shop}/b")
        assert server.call("ACL", "LOG") == []
        assert "Cannot watch" not in operator.log()
        assert "NOPERM" in refusal(shops, reports)
        assert "cmdstat_acl|setuser" not in server.info("commandstats")  # It started with all that it needs.
    acl = release.secret("bulkheads-redis-server")["users.acl"].replace(shop, "shop")
    rules = {words[1]: sorted(words[4:]) for words in map(str.split, acl.splitlines())}
    for user in ("client-shop", "operator"):
        assert rules[user] == sorted(documented_rights(user=user))


def test_a_secret_comes_with_its_namespace_works_at_once_and_goes_with_the_access(release, new_namespace):
    api, listed, labelled, label = release.api, unused_name(), new_namespace(), unused_name()
    release.deploy(
        clientNamespaces=["missing", listed], clientNamespaceSelector={"matchLabels": {label: "y"}}
    )
    with release.running() as (server, _), release.operator(server):
        urls = {}
        for namespace, appear in (
            (listed, lambda: new_namespace(listed)),
            (labelled, lambda: api.kubectl("label", "namespace", labelled, f"{label}=y")),
        ):
            appear()
            began = time.monotonic()
            urls[namespace] = release.client_url(namespace, server)
            assert time.monotonic() - began < 10
            assert refusal(urls[namespace], namespace) is None
            assert release.secret("bulkheads-redis", namespace)["BULKHEADS_NAMESPACE"] == namespace

        api.kubectl("label", "namespace", labelled, f"{label}-")
        wait_until(lambda: not release.has_client_secret(labelled), 10)
        assert "WRONGPASS" in refusal(urls[labelled], labelled)
        # Undoing that lets the running pods back in.
        api.kubectl("label", "namespace", labelled, f"{label}=y")
        assert release.client_url(labelled, server) == urls[labelled]
        assert refusal(urls[labelled], labelled) is None

        api.kubectl("delete", "secret/bulkheads-redis", "--namespace", listed)
        assert release.client_url(listed, server) == urls[listed]
        spoilt = '--patch={"stringData": {"BULKHEADS_REDIS_URL": "spoilt"}}'
        api.kubectl("patch", "secret/bulkheads-redis", spoilt, "--namespace", listed)
        assert wait_for_new_url(release, listed, server, "spoilt") == urls[listed]

        delete_namespace(api, listed)
        api.kubectl("create", "namespace", listed)
        assert refusal(release.client_url(listed, server), listed) is None
        assert "WRONGPASS" in refusal(urls[listed], listed)


@pytest.mark.long
def test_no_secret_is_handed_out_before_redis_has_its_password_and_a_restart_forgets_none(
    release, new_namespace
):
    shop, late = new_namespace(), new_namespace()
    release.deploy(clientNamespaces=[shop])
    with release.running() as (server, operator):
        shops = release.client_url(shop, server)
        server.freeze()
        release.deploy(clientNamespaces=[shop, late])
        wait_until(lambda: f"client-{late} " in release.secret("bulkheads-redis-server")["users.acl"], 30)
        wait_until(lambda: "Cannot read the ACL" in operator.log(), 30)
        assert not release.has_client_secret(late)
        server.thaw()
        lates = release.client_url(late, server)

        operator.kill()
        server.restart()  # The container alone, whose mounted file is still the first one.
        assert (refusal(shops, shop), refusal(lates, late)) == (None, None)
        release.mount_acl()
        server.restart()  # A new pod.
        assert (refusal(shops, shop), refusal(lates, late)) == (None, None)


@pytest.mark.long
def test_an_upgrade_and_a_rollback_succeed_after_a_client_namespace_is_deleted(
    new_release, new_namespace, helm
):
    release, shop, doomed = new_release(helm), new_namespace(), unused_name()
    release.api.kubectl("create", "namespace", doomed)
    values = {"clientNamespaces": [shop, doomed], "redis": {"password": "the first password"}}
    release.deploy(**values)
    with release.running() as (server, _):
        first, gone = release.client_url(shop, server), release.client_url(doomed, server)
        delete_namespace(release.api, doomed)
        wait_until_refused(gone, doomed)

        release.deploy(**values | {"redis": {"password": "the second password"}})
        second = wait_for_new_url(release, shop, server, first)
        release.helm("rollback", "bulkheads")
        third = wait_for_new_url(release, shop, server, second)
        assert [refusal(url, shop) for url in (first, second, third)] == [None] * 3
        assert release.secret("bulkheads-redis-server")["password"] == "the first password"


def test_a_deleted_namespace_that_is_also_watched_stops_no_upgrade(release):
    names = [release.namespace, unused_name()]
    release.api.kubectl("create", "namespace", names[1])
    assert "WARNING" not in release.deploy(clientNamespaces=names, watchNamespaces=names).stdout
    delete_namespace(release.api, names[1])
    notes = release.deploy(clientNamespaces=names, watchNamespaces=names).stdout
    assert f"no rights in them: {names[1]}" in notes


def test_applying_a_second_render_changes_nothing(release, new_namespace):
    shop = new_namespace()

    def sync():
        options = ("--set=crds.enabled=false", f"--set=clientNamespaces={{{shop}}}")
        manifests = release.helm("template", "bulkheads", CHART, *options).stdout
        return release.api.kubectl("apply", "--filename=-", stdin=manifests).stdout

    sync()
    with release.running() as (server, operator):
        url, before = release.client_url(shop, server), versions(release, shop)
        sync()
        operator.restart()
        assert (versions(release, shop), refusal(url, shop)) == (before, None)


@pytest.mark.long
def test_an_upgrade_from_rendered_secrets_keeps_them_and_their_passwords(new_release, new_namespace, helm):
    release, shop, joining = new_release(helm), new_namespace(), new_namespace()
    release.deploy(clientNamespaces=[shop], **RENDERED_SECRETS)
    with release.redis() as server:
        before = release.client_url(shop, server), release.operator_url(server)
        release.deploy(clientNamespaces=[shop, joining])
        assert (release.client_url(shop, server), release.operator_url(server)) == before
        with release.operator(server):
            assert refusal(release.client_url(joining, server), joining) is None
            release.deploy(clientNamespaces=[shop, joining], logLevel="debug")
            assert (release.client_url(shop, server), release.operator_url(server)) == before
            assert [refusal(url, shop) for url in before] == [None, None]
            assert release.secret("bulkheads-redis-server")["password"] == server.password


@pytest.mark.long
def test_running_pods_keep_their_passwords_when_the_servers_secret_is_lost(release, new_namespace):
    shop = new_namespace()
    release.deploy(clientNamespaces=[shop])
    delete = ("delete", "secret/bulkheads-redis-server", "--namespace", release.namespace)
    with release.running() as (server, operator):
        url, accounts = release.client_url(shop, server), release.secret("bulkheads-redis-server")
        release.api.kubectl(*delete)
        has_data = "--for=jsonpath={.data.password}"
        release.api.kubectl("wait", "--for=create", *delete[1:])
        release.api.kubectl("wait", has_data, *delete[1:])
        assert release.secret("bulkheads-redis-server")["accounts.json"] == accounts["accounts.json"]

        # With no operator to remember them, they are read from the clients' Secrets.
        operator.kill()
        release.api.kubectl(*delete)
        operator.start()
        release.mount_acl()
        server.restart()
        assert refusal(url, shop) is None


@pytest.mark.long
def test_the_passwords_outlast_the_bundled_redis_so_that_a_rollback_finds_them(release):
    """Kubernetes collects a Secret once all its owners are gone. The role lasts until the uninstall."""
    release.deploy()
    with release.running():
        owners = release.get("secret/bulkheads-redis-server")["metadata"]["ownerReferences"]
    assert sorted(owner["kind"] for owner in owners) == ["ClusterRole", "Service"]


@pytest.mark.long
def test_an_operator_that_cannot_store_the_passwords_still_serves_the_bulkheads(release):
    release.deploy(redis={"password": "sixteen characters"})
    with release.running() as (server, operator):
        operator.kill()
        release.api.kubectl("delete", "secret/bulkheads-redis-password", "--namespace", release.namespace)
        apply_bulkhead(release.api, f"{release.namespace}/payments", maxParallelization=1)
        with release.operator(server) as operator:
            release.api.kubectl("wait", "--for=condition=Ready", "bulkhead/payments", "-n", release.namespace)
            assert "which holds redis.password, is missing" in operator.log()


@pytest.mark.long
def test_a_secret_of_the_same_name_from_elsewhere_is_left_alone_and_holds_up_no_other(release, new_namespace):
    taken, unlisted, shop = sorted(new_namespace() for _ in range(3))
    for namespace in (taken, unlisted):
        literal = "--from-literal=BULKHEADS_REDIS_URL=mine"
        release.api.kubectl(
            "create", "secret", "generic", "bulkheads-redis", literal, "--namespace", namespace
        )
    release.deploy(clientNamespaces=[taken, shop])
    with release.running() as (server, operator):
        assert refusal(release.client_url(shop, server), shop) is None
        assert f"Cannot give {taken} its Secret: it has a Secret bulkheads-redis from" in operator.log()
        assert release.client_url(taken) == release.client_url(unlisted) == "mine"


@pytest.mark.long
def test_a_namespace_that_refuses_its_secret_is_reported_and_holds_up_no_other(release, new_namespace):
    stubborn, shop = sorted(new_namespace() for _ in range(2))
    release.api.kubectl("create", "quota", "none", "--hard=secrets=0", "--namespace", stubborn)
    status = '--patch={"status": {"hard": {"secrets": "0"}, "used": {"secrets": "0"}}}'
    release.api.kubectl("patch", "quota/none", "--subresource=status", status, "--namespace", stubborn)
    release.deploy(clientNamespaces=[stubborn, shop])
    with release.running() as (server, operator):
        assert refusal(release.client_url(shop, server), shop) is None
        wait_until(lambda: f"give {stubborn} its Secret: the API server answered 403" in operator.log(), 30)
        release.api.kubectl("delete", "quota", "none", "--namespace", stubborn)
        assert refusal(release.client_url(stubborn, server), stubborn) is None


@pytest.mark.long
def test_the_urls_of_an_external_redis_are_copied_and_followed(new_release, new_namespace, redis_server):
    release, shop, reports = new_release(HELM_4), new_namespace(), new_namespace()
    values = {"externalRedis": {"existingSecret": "mine", "key": "url"}, "clientNamespaces": [shop, reports]}
    own, here = f"{redis_server.url}?client_name=shop", ("--namespace", release.namespace)
    literals = (f"--from-literal=url={redis_server.url}", f"--from-literal={shop}={own}")
    release.api.kubectl("create", "secret", "generic", "mine", *here, *literals)
    assert f"no URL for the client namespace {reports}" in release.deploy(check=False, **values).stderr

    values["externalRedis"]["clientKey"] = "url"
    release.deploy(**values)
    assert release.api.kubectl("get", "statefulsets,networkpolicies", *here).stdout == ""
    with release.operator() as operator:
        assert (release.client_url(shop), release.client_url(reports)) == (own, redis_server.url)
        apply_bulkhead(release.api, f"{shop}/payments", maxParallelization=1)
        release.api.kubectl("wait", "--for=condition=Ready", "bulkhead/payments", "--namespace", shop)
        release.api.kubectl(
            "patch", "secret/mine", *here, "-p", json.dumps({"stringData": {shop: "renewed"}})
        )
        assert wait_for_new_url(release, shop, None, own) == "renewed"
        assert "your own Redis" in operator.credentials("rotate", shop).stderr

        release.deploy(**values | {"clientNamespaces": []})
        wait_until(lambda: not (release.has_client_secret(shop) or release.has_client_secret(reports)), 10)
