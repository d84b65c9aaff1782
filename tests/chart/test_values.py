"""What values render, and which are refused. Nothing here needs a cluster."""

import json
import subprocess

import pytest
import yaml

from tests.chart.release import CHART, RENDERED_SECRETS
from tests.support.programs import HELM_4

EXTERNAL = {"externalRedis": {"existingSecret": "mine"}}
PASSWORD = {"redis": {"password": "sixteen characters"}}


def template(values, helm=HELM_4, name="bulkheads", kubernetes="1.34.0"):
    command = [
        helm.path(),
        "template",
        name,
        CHART,
        "--namespace=system",
        f"--kube-version={kubernetes}",
        "--values=-",
    ]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(values, **options):
    result = template(values, **options)
    assert result.returncode == 0, result.stderr
    objects = filter(None, yaml.safe_load_all(result.stdout))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicas": 2}, ["replicas"]),
        ({"redis": {"networkPolicy": {"enable": True}}}, ["enable"]),
        ({"logLevel": "loud"}, ["logLevel"]),
        ({"redis": {"password": "short"}}, ["password"]),
        ({"clientNamespaces": ["shop", "shop"]}, ["clientNamespaces"]),
        ({"clientNamespaces": ["*"]}, ["clientNamespaces"]),
        ({"clientNamespaces": ["a"], "clientAccess": {"a": ["b ~*"]}}, ["clientAccess"]),
        ({"clientAccess": {"reports": ["shop"]}}, ["clientAccess", "reports", "clientNamespaces"]),
        ({"clientNamespaces": ["a"], "watchNamespaces": ["b"]}, ["clientNamespaces", "watchNamespaces"]),
        (EXTERNAL | PASSWORD, ["redis.password", "externalRedis.existingSecret"]),
        (EXTERNAL | {"clientAccess": {"a": ["b"]}}, ["clientAccess", "externalRedis.existingSecret"]),
        (PASSWORD | {"secrets": {"create": False}}, ["redis.password", "secrets.create"]),
        ({"secrets": {"print": True}}, ["secrets.print", "redis.password"]),
        ({"clientNamespaceSelector": {"team": "a"}}, ["team"]),
        ({"clientNamespaceSelector": {"matchLabels": {}}}, ["matchLabels"]),
        ({"clientNamespaceSelector": {"matchLabels": {"a": "b,c"}}}, ["matchLabels"]),
        (
            {"clientNamespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
            ["need values"],
        ),
        (
            {"clientNamespaceSelector": {"matchLabels": {"a": "b"}}, "secrets": {"create": False}},
            ["clientNamespaceSelector", "secrets.create"],
        ),
        ({"serviceAccount": {"create": False}}, ["serviceAccount.name", "serviceAccount.create"]),
    ],
)
def test_bad_values_stop_the_render_and_are_named(values, named, helm):
    result = template(values, helm)
    assert result.returncode != 0
    assert [name for name in named if name not in result.stderr] == []


@pytest.mark.parametrize("values", [{}, PASSWORD, {"secrets": {"create": False}}, EXTERNAL])
def test_values_render_the_same_every_time_and_put_nothing_in_a_client_namespace(values, helm):
    values = values | {"clientNamespaces": ["shop"]}
    objects = render(values, helm=helm)
    assert objects == render(values, helm=helm)
    assert {each["metadata"].get("namespace") for each in objects.values()} == {"system", None}


def test_secrets_rendered_apart_are_all_that_the_rest_lacks():
    values = {"clientNamespaces": ["shop"]}
    rest, values = render(values | {"secrets": {"create": False}}), values | RENDERED_SECRETS
    result = subprocess.run(
        [HELM_4.path(), "template", "bulkheads", CHART, "--values=-", "--show-only=templates/secrets.yaml"],
        input=json.dumps(values),
        capture_output=True,
        text=True,
    )
    apart = {f"Secret/{each['metadata']['name']}" for each in yaml.safe_load_all(result.stdout)}
    assert apart == render(values).keys() - rest.keys()
    assert len(apart) == 3


def test_kubernetes_1_29_is_told_that_it_has_no_admission_policies():
    assert "secrets.admissionPolicy needs Kubernetes 1.30" in template({}, kubernetes="1.29.9-eks-1").stderr
    assert "Policy/system" not in str(render({"secrets": {"admissionPolicy": False}}, kubernetes="1.29.9"))


@pytest.mark.parametrize("workload", ["Deployment/bulkheads-operator", "StatefulSet/bulkheads-redis"])
def test_pod_values_reach_their_own_pod_only(workload):
    placement = {
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "priorityClassName": "high",
    }
    values = placement | {
        "podLabels": {"team": "a", "app.kubernetes.io/component": "would break the selector"},
        "podAnnotations": {"note": "1"},
    }
    objects = render({"redis": values} if "redis" in workload else values)
    spec = objects.pop(workload)["spec"]
    pod = spec["template"]
    assert {field: pod["spec"][field] for field in placement} == placement
    assert pod["metadata"]["labels"] == spec["selector"]["matchLabels"] | {"team": "a"}
    assert pod["metadata"]["annotations"]["note"] == "1"
    assert "priorityClassName" not in json.dumps(objects)


def test_the_operator_takes_extra_variables_volumes_and_an_account():
    variable, volume = {"name": "A", "value": "b"}, {"name": "ca", "secret": {"secretName": "ca"}}
    mount = {"name": "ca", "mountPath": "/ca"}
    objects = render(
        {
            "extraEnv": [variable],
            "extraVolumes": [volume],
            "extraVolumeMounts": [mount],
            "image": {"repository": "registry.invalid:5000/b", "tag": "1"},
            "imagePullSecrets": [{"name": "registry"}],
            "serviceAccount": {"create": False, "name": "mine"},
            "rbac": {"create": False},
        }
    )
    pod = objects["Deployment/bulkheads-operator"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (container["env"][-1], container["volumeMounts"], pod["volumes"]) == (variable, [mount], [volume])
    assert (container["image"], pod["imagePullSecrets"]) == (
        "registry.invalid:5000/b:1",
        [{"name": "registry"}],
    )
    assert pod["serviceAccountName"] == "mine"
    assert not [name for name in objects if "Role" in name or "ServiceAccount" in name]


@pytest.mark.parametrize(("count", "told"), [(0, "1"), (3, "3")])
def test_each_replica_is_told_how_many_share_the_status_writes(count, told):
    pod = render({"replicaCount": count})["Deployment/bulkheads-operator"]["spec"]["template"]["spec"]
    assert {"name": "BULKHEADS_REPLICAS", "value": told} in pod["containers"][0]["env"]


def test_the_longest_release_name_gives_names_that_kubernetes_accepts():
    objects = render({}, name="r" * 53).values()
    longest = {"StatefulSet": 52, "Service": 63}
    assert all(len(each["metadata"]["name"]) <= longest.get(each["kind"], 253) for each in objects)


def test_only_the_operator_the_clients_and_named_peers_may_reach_redis():
    extra = {"ipBlock": {"cidr": "192.0.2.0/24"}}
    objects = render(
        {"clientNamespaces": ["shop", "123"], "redis": {"networkPolicy": {"extraFrom": [extra]}}}
    )
    policy = objects["NetworkPolicy/bulkheads-redis"]["spec"]
    clients = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["shop", "123"]}
    assert policy["podSelector"] == objects["StatefulSet/bulkheads-redis"]["spec"]["selector"]
    (rule,) = policy["ingress"]
    assert rule["from"] == [
        {"podSelector": objects["Deployment/bulkheads-operator"]["spec"]["selector"]},
        {"podSelector": policy["podSelector"]},
        {"namespaceSelector": {"matchExpressions": [clients]}},
        extra,
    ]


def test_monitoring_objects_carry_the_files_and_find_the_operator(helm):
    on = {"enabled": True, "labels": {"release": "mine"}}
    objects = render(
        {"metrics": dict.fromkeys(("serviceMonitor", "prometheusRule", "dashboard"), on)}, helm=helm
    )
    monitor, service = objects["ServiceMonitor/bulkheads-operator"], objects["Service/bulkheads-operator"]
    rules, dashboard = objects["PrometheusRule/bulkheads-alerts"], objects["ConfigMap/bulkheads-dashboard"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert rules["spec"] == yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())
    assert dashboard["data"] == {"bulkheads.json": (CHART / "files" / "dashboard.json").read_text()}
    assert {each["metadata"]["labels"]["release"] for each in (monitor, rules, dashboard)} == {"mine"}
