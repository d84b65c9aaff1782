"""What the values of the bundled Redis render, and which are refused."""

import subprocess

import pytest
import yaml

from tests.chart.release import CHART
from tests.chart.test_values import EXTERNAL, render, template
from tests.support.programs import HELM_4

THREE = {"redis": {"replicas": 3}}


def pod_of(objects, workload="StatefulSet/bulkheads-redis"):
    return objects[workload]["spec"]["template"]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"redis": {"replicas": 2}}, ["replicas"]),
        ({"redis": {"maxMemoryPercent": 100}}, ["maxMemoryPercent"]),
        ({"redis": {"extraConfig": {"maxmemory": "1gb"}}}, ["maxmemory", "redis.maxMemoryPercent"]),
        ({"redis": {"extraConfig": {"maxmemory-policy": "allkeys-lru"}}}, ["maxmemory-policy", "evicted"]),
        ({"redis": {"extraConfig": {"replicaof": "other 6379"}}}, ["replicaof", "redis.replicas"]),
        ({"redis": {"extraConfig": {"port 1\nhz": 10}}}, ["port 1"]),
        (EXTERNAL | THREE, ["redis.replicas", "externalRedis.existingSecret"]),
        (EXTERNAL | {"redis": {"tls": {"existingSecret": "a"}}}, ["redis.tls", "externalRedis"]),
    ],
)
def test_bad_values_stop_the_render_and_are_named(values, named):
    result = template(values)
    assert result.returncode != 0
    assert [name for name in named if name not in result.stderr] == []


def test_three_pods_are_spread_over_nodes_and_drained_one_at_a_time(helm):
    objects = render(THREE, helm=helm)
    selector = objects["StatefulSet/bulkheads-redis"]["spec"]["selector"]
    budget = objects["PodDisruptionBudget/bulkheads-redis"]["spec"]
    by_node, _ = pod_of(objects)["spec"]["topologySpreadConstraints"]
    assert (budget["selector"], budget["maxUnavailable"]) == (selector, 1)
    assert (by_node["labelSelector"], by_node["topologyKey"]) == (selector, "kubernetes.io/hostname")
    for name in ("bulkheads-redis-0", "bulkheads-redis-1", "bulkheads-redis-2"):
        assert objects[f"Service/{name}"]["spec"]["selector"]["statefulset.kubernetes.io/pod-name"] == name


def test_the_default_is_one_pod_that_holds_up_no_drain():
    objects = render({})
    assert objects["StatefulSet/bulkheads-redis"]["spec"]["replicas"] == 1
    assert "PodDisruptionBudget/bulkheads-redis" not in objects


def test_redis_has_a_full_image_name_as_cri_o_demands():
    assert {each["image"] for each in pod_of(render({}))["spec"]["containers"]} == {
        "docker.io/library/redis:8.8"
    }


def test_on_openshift_the_pods_ask_for_no_id_but_one_that_the_user_set():
    def security_contexts(*options):
        command = [HELM_4.path(), "template", CHART, "--api-versions=security.openshift.io/v1", *options]
        objects = yaml.safe_load_all(subprocess.run(command, capture_output=True, check=True).stdout)
        return {
            each["kind"]: each["spec"]["template"]["spec"]["securityContext"]
            for each in objects
            if each and each["kind"] in ("Deployment", "StatefulSet")
        }

    restricted = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert security_contexts() == {"Deployment": restricted, "StatefulSet": restricted}
    chosen = security_contexts("--set=redis.podSecurityContext.runAsUser=1000680000")
    assert chosen["StatefulSet"] == restricted | {"runAsUser": 1000680000}
    assert pod_of(render({}))["spec"]["securityContext"]["runAsUser"] == 999


def test_the_namespaces_that_are_selected_may_reach_redis_and_sentinel():
    selector = {"matchLabels": {"bulkheads": "yes"}}
    (rule,) = render({"clientNamespaceSelector": selector})["NetworkPolicy/bulkheads-redis"]["spec"][
        "ingress"
    ]
    assert {"namespaceSelector": selector} in rule["from"]
    assert rule["ports"] == [{"port": 6379}, {"port": 26379}]
