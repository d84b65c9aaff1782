"""A rotation of all passwords on three Redis pods that serve TLS, while those come and go."""

import json

import pytest
import trustme

from bulkheads_operator.sandbox.programs import KUBECTL
from tests.e2e.bundled_redis import IDLE, BundledRedis
from tests.e2e.credentials import credentials, has_secret, read_url_file, scale_operator, wait_until_unused
from tests.e2e.site import run
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(900)

LABEL = "bulkheads.dev/e2e-client"


def add_certificate(system):
    authority = trustme.CA()
    names = (f"bulkheads-redis{suffix}.{system.name}.svc" for suffix in ("", "-0", "-1", "-2"))
    leaf = authority.issue_cert(*names)
    pems = {"tls.crt": leaf.cert_chain_pems[0], "tls.key": leaf.private_key_pem, "ca.crt": authority.cert_pem}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "certificate"}}
    secret["stringData"] = {name: pem.bytes().decode() for name, pem in pems.items()}
    system.kubectl("create", "--filename=-", stdin=json.dumps(secret))


def test_every_pod_has_every_password_and_fails_over_with_the_new_ones(empty_site, steady_caller):
    site, reports, redis = empty_site, empty_site.reports, BundledRedis(empty_site)
    add_certificate(site.system)
    values = {"replicas": 3, "tls": {"existingSecret": "certificate"}}
    site.deploy(site.shop, redis=values, clientNamespaceSelector={"matchLabels": {LABEL: "true"}})
    redis.wait_until_whole()
    witness = steady_caller(site.shop, edit_pod=read_url_file)

    with witness.watch("A new namespace and a rotation, with one pod silent") as seen:
        silent, *_ = set(redis.names()) - {redis.primary()}
        assert redis.cli(silent, "client", "pause", "12000", "all").strip() == "OK"
        run(KUBECTL, "label", "namespace", reports.name, f"{LABEL}=true")
        wait_until(lambda: has_secret(reports), 10, interval=0.1)
        credentials(site, "rotate", "--all")
        reports.add_pod("idle", IDLE)
        assert reports.ask("idle", "log_in") == "accepted"
        wait_until_unused(site)
        credentials(site, "retire", "--all")
        wait_until(lambda: "old password" not in credentials(site, "status"), 300, interval=10)
    assert not seen.refusals

    lists = [redis.cli(pod, "acl", "list") for pod in redis.names()]
    assert len(set(lists)) == 1
    assert f"user client-{site.shop.name}.2 " in lists[0]
    assert f"user client-{site.shop.name} " not in lists[0]

    with witness.watch("Deleting the primary, with no operator") as seen:
        scale_operator(site, 0)
        site.system.kubectl("delete", "pod", redis.primary())
        redis.wait_until_whole()
        assert reports.ask("idle", "log_in") == "accepted"
    assert not seen.refusals
    assert [redis.cli(pod, "acl", "list") for pod in redis.names()] == lists
