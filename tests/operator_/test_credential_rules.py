"""The rules of rotation that depend on a clock, or on the many ways in which a pod can take a Secret."""

from datetime import UTC, datetime

import pytest

from bulkheads_operator.credentials import accounts as accounts_
from bulkheads_operator.credentials import acl
from bulkheads_operator.credentials.accounts import ADMIN, MOUNT_LAG
from bulkheads_operator.credentials.usage import RedisClient, find_usage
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
    rotated = accounts_.rotate(accounts_.grant(before, uids, []), ["client-shop"])
    (login,) = accounts_.grant(rotated, uids, ["shop"])["client-shop"].logins
    assert login.password != before["client-shop"].current.password


def test_a_thousand_namespaces_fit_in_a_secret_during_a_rotation():
    uids = {f"{index:030}": "u" * 36 for index in range(1000)}
    accounts = accounts_.grant(running(), uids, uids)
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
