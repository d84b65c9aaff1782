"""What the operator's own token can do to Secrets: RBAC fixes the names, and a policy the rest."""

import json

import pytest
import urllib3
import yaml

from tests.support.waiting import wait_until

TOKEN_TYPE = "kubernetes.io/service-account-token"


def secret(namespace, name="bulkheads-redis", kind="Opaque", maker=None):
    annotations = {"kubernetes.io/service-account.name": "default"}
    annotations |= {"bulkheads.dev/installation": maker} if maker else {}
    metadata = {"namespace": namespace, "name": name, "annotations": annotations}
    return json.dumps({"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata})


class Token:
    """Each method returns the API server's refusal, or ""."""

    def __init__(self, release):
        self._release = release
        self.maker = f"{release.namespace}/bulkheads"
        # A new policy takes a moment to come into force.
        probe = secret(release.namespace, kind=TOKEN_TYPE)
        wait_until(lambda: "Opaque" in self.apply(probe, dry_run=True), interval=0.1)

    def kubectl(self, *args, stdin=None):
        kubeconfig = f"--kubeconfig={self._release.kubeconfig}"
        return self._release.api.kubectl(kubeconfig, *args, stdin=stdin, check=False).stderr

    def apply(self, manifest, dry_run=False):
        """Without the read that `kubectl apply` starts with."""
        metadata = json.loads(manifest)["metadata"]
        path = "/api/v1/namespaces/{namespace}/secrets/{name}?fieldManager=test&force=true".format(**metadata)
        return self._send("PATCH", path + ("&dryRun=All" if dry_run else ""), manifest)

    def delete(self, namespace, name="bulkheads-redis"):
        return self._send("DELETE", f"/api/v1/namespaces/{namespace}/secrets/{name}", None)

    def _send(self, method, path, body):
        api = self._release.api
        token = yaml.safe_load(self._release.kubeconfig.read_text())["users"][0]["user"]["token"]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/apply-patch+yaml"}
        with urllib3.PoolManager(ca_certs=str(api.ca_path)) as http:
            reply = http.request(method, api.url + path, body=body, headers=headers)
        return "" if reply.status < 300 else f"{reply.status}: {reply.json()['message']}"


def test_the_operator_reaches_no_other_secret_and_no_service_accounts_token(release, new_namespace):
    api, home, shop, stranger = release.api, release.namespace, new_namespace(), new_namespace()
    release.deploy(clientNamespaces=[shop, home])
    token = Token(release)
    for namespace in (shop, home):
        api.kubectl("create", "--filename=-", stdin=secret(namespace, "database"))
        for verb in ("get", "delete"):
            assert "Forbidden" in token.kubectl(verb, "secret", "database", "--namespace", namespace)
        assert "Forbidden" in token.kubectl("get", "secrets", "--namespace", namespace)
        assert "cannot patch" in token.apply(secret(namespace, "database"))
        assert "cannot patch" in token.apply(secret(namespace, "new"))
        assert "cannot create" in token.kubectl("create", "--filename=-", stdin=secret(namespace, "new"))
    assert "Forbidden" in token.kubectl("get", "secrets", "--all-namespaces")
    assert "cannot patch" in token.apply(secret(shop, "bulkheads-redis-server"))
    assert "in a client namespace" in token.apply(secret(stranger))

    for place in ((shop,), (home,), (home, "bulkheads-redis-server"), (home, "bulkheads-operator")):
        assert "only Opaque" in token.apply(secret(*place, kind=TOKEN_TYPE))
        assert token.apply(secret(*place, maker=token.maker)) == ""
        assert "immutable" in token.apply(secret(*place, kind=TOKEN_TYPE, maker=token.maker))
        assert token.delete(*place) == ""

    api.kubectl("create", "--filename=-", stdin=secret(shop, maker="other/bulkheads"))
    assert "another installation" in token.apply(secret(shop, maker=token.maker))
    assert "that it made" in token.delete(shop)
    api.kubectl("create", "--filename=-", stdin=secret(stranger))
    assert "that it made" in token.delete(stranger)
    api.kubectl("create", "--filename=-", stdin=secret(home))
    assert "another installation" in token.apply(secret(home, maker=token.maker))


def test_without_the_policy_the_same_token_could_ask_for_a_service_accounts(release):
    release.deploy(clientNamespaces=[release.namespace])
    token, manifest = Token(release), secret(release.namespace, kind=TOKEN_TYPE)
    release.deploy(clientNamespaces=[release.namespace], secrets={"admissionPolicy": False})
    wait_until(lambda: token.apply(manifest, dry_run=True) == "", interval=0.1)


@pytest.mark.long
def test_the_policy_selects_the_namespaces_that_the_selector_does(release, new_namespace):
    expressions = [
        {"key": "tier", "operator": "In", "values": ["web", "jobs"]},
        {"key": "stage", "operator": "NotIn", "values": ["test"]},
        {"key": "example.com/owner", "operator": "Exists"},
        {"key": "frozen", "operator": "DoesNotExist"},
    ]
    release.deploy(clientNamespaceSelector={"matchLabels": {"team": "a"}, "matchExpressions": expressions})
    token, fitting = Token(release), ["team=a", "tier=jobs", "example.com/owner="]
    misfits = ("team=b", "team-", "tier=db", "tier-", "stage=test", "example.com/owner-", "frozen=1")
    expected = {}
    for change in ("stage=live", "tier=web", *misfits):
        namespace = new_namespace()
        for labels in (fitting, [change]):
            release.api.kubectl("label", "--overwrite", "namespace", namespace, *labels)
        expected[namespace] = change not in misfits

    def allowed():
        return {each: not token.apply(secret(each), dry_run=True) for each in expected}

    wait_until(lambda: allowed() == expected, message=allowed, interval=0.1)
    with release.running() as (_, operator):
        wait_until(lambda: {each: release.has_client_secret(each) for each in expected} == expected, 30)
        assert "Cannot give" not in operator.log()
