"""The rules of rotation that depend on a clock, or on the many ways in which a pod can take a Secret."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest

from bulkheads_operator.credentials import accounts as accounts_
from bulkheads_operator.credentials import acl
from bulkheads_operator.credentials.accounts import ADMIN, MOUNT_LAG
from bulkheads_operator.credentials.nodes import Node
from bulkheads_operator.credentials.usage import RedisClient, find_usage
from bulkheads_operator.sandbox import RedisServer
from tests.chart.documented_acl import documented_rights

NOW = 1_800_000_000


def running(*namespaces):
    return accounts_.accept(
        accounts_.first_accounts("first", dict.fromkeys(namespaces, "uid"), {}), NOW - 999
    )


@pytest.mark.parametrize(("nodes", "moves_after"), [(1, 0), (3, MOUNT_LAG)])
def test_whatever_a_redis_pod_has_mounted_works_on_every_other(nodes, moves_after):
    accounts = accounts_.follow_given_password(running(), "second")
    assert accounts_.mounted_admin_login(accounts, nodes, NOW + 999).password == "first"
    accounts = accounts_.retire(accounts_.accept(accounts, NOW), [ADMIN])

    def after(seconds):
        kept = accounts_.drop_retired_admin_logins(accounts, nodes, NOW + seconds)
        mounted = accounts_.mounted_admin_login(kept, nodes, NOW + seconds)
        return mounted.password, [login.password for login in kept[ADMIN].logins]

    assert after(moves_after - 1) == ("first", ["first", "second"])
    assert after(moves_after) == after(moves_after + MOUNT_LAG - 1) == ("second", ["first", "second"])
    assert after(moves_after + MOUNT_LAG) == ("second", ["second"])


def test_the_administrators_old_password_stays_until_it_is_retired():
    accounts = accounts_.accept(accounts_.follow_given_password(running(), "second"), NOW)
    assert accounts_.drop_retired_admin_logins(accounts, 3, NOW + 10**6) == accounts


def test_retiring_spares_the_password_that_is_handed_out_while_redis_lacks_the_next():
    accounts = accounts_.rotate(running("shop"), ["client-shop"])
    assert accounts_.retire(accounts, ["client-shop"]) == accounts


def test_a_namespace_that_is_rotated_while_it_is_out_comes_back_with_a_new_password():
    uids, before = {"shop": "uid"}, running("shop")
    rotated = accounts_.rotate(accounts_.grant(before, uids, [], {}), ["client-shop"])
    (login,) = accounts_.grant(rotated, uids, ["shop"], {})["client-shop"].logins
    assert login.password != before["client-shop"].current.password


def test_a_thousand_namespaces_fit_in_a_secret_during_a_rotation():
    uids = {f"{index:030}": "u" * 36 for index in range(1000)}
    accounts = accounts_.grant(running(), uids, uids, {})
    accounts = accounts_.accept(accounts_.rotate(accounts, accounts), NOW)
    commands = " ".join(rule for rule in documented_rights() if rule.startswith("+"))
    assert len(accounts_.encode(accounts) + acl.as_file(acl.users_for(accounts, commands, {}))) < 2**20


FROM_SECRET = {"envFrom": [{"secretRef": {"name": "bulkheads-redis"}}]}
MOUNT = {"name": "redis", "mountPath": "/redis"}
FROM_FILE = {"env": [{"name": "BULKHEADS_REDIS_URL_FILE", "value": "/redis/url"}], "volumeMounts": [MOUNT]}


def one_key(key):
    return {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "bulkheads-redis", "key": key}}}]}


@pytest.mark.parametrize(
    ("container", "started", "connected", "waited", "reason"),
    [
        (FROM_SECRET, -60, None, 999, "started with it"),
        (FROM_SECRET, 1, None, 999, "started with it"),
        (FROM_SECRET, 1, "new", 999, None),
        (FROM_SECRET, 60, None, 999, None),
        (FROM_SECRET, 60, "old", 999, "is connected with it"),
        (one_key("BULKHEADS_REDIS_URL"), -60, None, 999, "started with it"),
        (one_key("BULKHEADS_NAMESPACE"), -60, None, 999, None),
        ({}, -60, None, 0, None),
        (FROM_SECRET | {"volumeMounts": [MOUNT]}, -60, None, 999, "started with it"),
        (FROM_SECRET | FROM_FILE, -60, "old", 999, "moves by itself"),
        (FROM_FILE, -60, None, 30, "may have it in its file"),
        (FROM_FILE, -60, "new", 30, None),
        (FROM_FILE, -60, None, 999, None),
        (FROM_FILE | {"volumeMounts": [MOUNT | {"subPath": "url"}]}, -60, "old", 999, "started with it"),
    ],
)
def test_who_has_the_old_password(container, started, connected, waited, reason):
    volume = {"name": "redis", "projected": {"sources": [{"secret": {"name": "bulkheads-redis"}}]}}
    state = {"running": {"startedAt": datetime.fromtimestamp(NOW + started, UTC).isoformat()}}
    pod = {
        "metadata": {"name": "worker"},
        "spec": {"containers": [{"name": "app", **container}], "volumes": [volume]},
        "status": {"podIPs": [{"ip": "192.0.2.1"}], "containerStatuses": [{"name": "app", "state": state}]},
    }
    clients = {"old": [], "new": [], connected: [RedisClient("node", "1", "user", "192.0.2.1")]}
    usage = find_usage(clients["old"], clients["new"], [pod], NOW, NOW + waited)
    assert list(usage.users) == (["pod/worker"] if reason else [])
    assert not reason or reason in usage.users["pod/worker"]
    assert bool(usage.movable) == (reason == "moves by itself")


def test_a_password_that_is_retired_while_its_namespace_is_out_does_not_come_back():
    uids = {"shop": "uid"}
    rotated = accounts_.accept(accounts_.rotate(running("shop"), ["client-shop"]), NOW)
    retired = accounts_.retire(accounts_.grant(rotated, uids, [], {}), ["client-shop"])
    back = accounts_.grant(retired, uids, ["shop"], {})
    assert [login.generation for login in back["client-shop"].logins] == [2]


def test_a_namespace_that_is_restored_with_its_secret_keeps_its_password():
    before = running("shop")
    url = f"redis://client-shop:{before['client-shop'].current.password}@redis"

    def logins(urls):
        return accounts_.grant(before, {"shop": "another uid"}, ["shop"], urls)["client-shop"].logins

    assert logins({"client-shop": url}) == before["client-shop"].logins
    assert logins({"client-shop": f"redis://client-shop:{'0' * 64}@redis"}) != before["client-shop"].logins


def test_the_end_of_the_administrators_old_password_closes_its_sessions_but_not_sentinels(tmp_path):
    rotated = accounts_.accept(accounts_.follow_given_password(running(), "second"), NOW)
    retired = accounts_.drop_retired_admin_logins(accounts_.retire(rotated, [ADMIN]), 1, NOW + 999)
    (tmp_path / "users.acl").write_text(acl.as_file(acl.users_for(running(), "+info", {})))
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(tmp_path, config=["aclfile users.acl"]))
        node = stack.enter_context(closing(Node(server.url, ["first", "second"], "")))
        for name in ("intruder", "sentinel-0a1b2c3d-cmd"):
            stack.enter_context(server.client(password="first", client_name=name)).ping()

        def names_after(accounts):
            node.apply(node.look().users, acl.users_for(accounts, "+info", {}))
            with server.client(password="second") as admin:
                return {client["name"] for client in admin.client_list()} - {""}

        assert names_after(rotated) == {"intruder", "sentinel-0a1b2c3d-cmd"}
        assert names_after(retired) == {"sentinel-0a1b2c3d-cmd"}
