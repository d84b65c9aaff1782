"""What the chart's roles allow, by the API server's own account."""

import json

from tests.chart.release import ROOT

READ = ("get", "list", "watch")
SERVING = {
    *((verb, kind, None) for verb in READ for kind in ("bulkheads", "bulkheadoverrides")),
    ("patch", "bulkheads/status", None),
    ("patch", "bulkheadoverrides/status", None),
    ("create", "events", None),
    ("get", "pods", None),
    ("watch", "pods", None),
    ("list", "pods", None),
}


def everywhere(release):
    return {
        ("get", "namespaces", "kube-system"),
        ("list", "namespaces", None),
        ("watch", "namespaces", None),
        ("get", "clusterroles", f"{release.namespace}:bulkheads:cluster-id"),
        *((verb, "secrets", "bulkheads-redis") for verb in ("list", "watch", "create", "patch", "delete")),
    }


AT_HOME = {
    ("get", "services", "bulkheads-redis"),
    *((verb, "configmaps", "bulkheads-credentials") for verb in READ),
    *((verb, "secrets", "bulkheads-redis-password") for verb in READ),
    *(
        (verb, "secrets", name)
        for verb in (*READ, "create", "patch", "delete")
        for name in ("bulkheads-redis-server", "bulkheads-operator")
    ),
}


def rights(api, user, namespace):
    """(verb, resource, name) for all that the user may do in the namespace, and others may not."""

    def granted(user):
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
        answer = api.kubectl(
            *("create", "--filename=-", "--output=json", "--validate=false", f"--as={user}"),
            stdin=json.dumps(review | {"spec": {"namespace": namespace}}),
        )
        return {
            (verb, resource, name)
            for rule in json.loads(answer.stdout)["status"]["resourceRules"]
            for verb in rule["verbs"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [None])
        }

    return granted(user) - granted("system:serviceaccount:default:nobody")


def test_the_operator_has_these_rights_and_no_others(release):
    release.deploy()
    assert rights(release.api, release.account, "default") == SERVING | everywhere(release)
    assert rights(release.api, release.account, release.namespace) == SERVING | everywhere(release) | AT_HOME


def test_the_operator_has_no_right_on_a_secret_if_another_tool_delivers_them(release):
    release.deploy(secrets={"create": False})
    found = rights(release.api, release.account, release.namespace)
    assert found == SERVING - {("list", "pods", None)} | {("get", "namespaces", "kube-system")}


def test_a_list_of_namespaces_confines_the_operator(release, new_namespace):
    shop, reports = new_namespace(), new_namespace()
    release.deploy(watchNamespaces=[shop], clientNamespaces=[shop, reports], clientAccess={reports: [shop]})
    assert rights(release.api, release.account, shop) == SERVING | everywhere(release)
    assert rights(release.api, release.account, reports) == everywhere(release)
    assert rights(release.api, release.account, release.namespace) == everywhere(release) | AT_HOME


def test_tenants_can_see_their_limits_and_only_an_editor_can_change_them(release):
    release.deploy()
    api, here = release.api, f"--namespace={release.namespace}"
    roles = json.loads(api.kubectl("get", "clusterroles", "--output=json").stdout)["items"]
    aggregated = {
        (role["metadata"]["name"], label)
        for role in roles
        for label in role["metadata"].get("labels", {})
        if "aggregate-to" in label and role["metadata"]["name"].startswith(release.namespace)
    }
    prefix = f"{release.namespace}:bulkheads"
    assert aggregated == {(f"{prefix}:viewer", "rbac.authorization.k8s.io/aggregate-to-view")}

    for role in ("viewer", "editor"):
        api.kubectl("create", "rolebinding", role, here, f"--clusterrole={prefix}:{role}", f"--user={role}")
    assert {verb for verb, _, _ in rights(api, "viewer", release.namespace)} == set(READ)
    api.kubectl("apply", "--filename", ROOT / "examples" / "bulkhead.yaml", here, "--as=editor")
    api.kubectl("scale", "bulkhead/payments", "--replicas=2", here, "--as=editor")
    refusal = api.kubectl("scale", "bulkhead/payments", "--replicas=3", here, "--as=viewer", check=False)
    assert "Forbidden" in refusal.stderr
    seen = api.kubectl("get", "bulkhead/payments", here, "--as=viewer", "--output=json")
    assert json.loads(seen.stdout)["spec"]["maxParallelization"] == 2
