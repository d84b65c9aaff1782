"""What the API server accepts, fills in and refuses, as kubectl shows it."""

import json
import re
from pathlib import Path

import pytest
import yaml

from bulkheads.spec import MAX_OVERRIDES, MAX_RATES
from bulkheads_operator.sandbox import CRD, OVERRIDE_CRD

ROOT = Path(__file__).parents[2]
MOST = 1_000_000
READY = {
    "type": "Ready",
    "status": "True",
    "reason": "Enforced",
    "message": "",
    "lastTransitionTime": "2027-01-01T00:00:00Z",
}


def manifest(**fields):
    header = {"apiVersion": "bulkheads.dev/v1", "kind": "Bulkhead", "metadata": {"name": "payments"}}
    return json.dumps(header | fields)


def spec(**fields):
    return {"maxParallelization": 1} | fields


@pytest.fixture
def submit(api_server):
    """Send a manifest through validation and defaulting, storing nothing."""
    command = ("create", "--dry-run=server", "--output=json", "--filename=-")
    return lambda text: api_server.kubectl(*command, stdin=text, check=False)


@pytest.fixture
def kubectl(api_server, namespace):
    """kubectl, in a namespace that holds the example."""

    def run(*args, **options):
        return api_server.kubectl("--namespace", namespace, *args, **options)

    run("apply", "--filename", ROOT / "examples/bulkhead.yaml")
    return run


def stored(kubectl):
    return json.loads(kubectl("get", "bh", "payments", "--output=json").stdout)


def write_status(kubectl, status, **options):
    patch = json.dumps({"status": status})
    return kubectl("patch", "bh", "payments", "--subresource=status", "--type=merge", "-p", patch, **options)


def test_the_sandbox_installs_the_one_source():
    assert CRD.read_bytes() == (ROOT / "crds/bulkheads.yaml").read_bytes()
    assert OVERRIDE_CRD.read_bytes() == (ROOT / "crds/bulkheadoverrides.yaml").read_bytes()


def test_only_the_size_is_required_and_the_rest_has_defaults(submit):
    result = submit(manifest(spec={"maxParallelization": 3, "perKey": {"maxParallelization": 1}}))
    assert json.loads(result.stdout)["spec"] == {
        "maxParallelization": 3,
        "maxQueueing": 0,
        "queueTimeout": "60s",
        "lease": "30s",
        "perKey": {"maxParallelization": 1},
        "whileDraining": "Shed",
        "mode": "Enforce",
        "maxPause": "1m",
        "order": "Arrival",
    }


@pytest.mark.parametrize(
    ("size", "fields"),
    [
        (0, {"queueTimeout": "0s", "lease": "5s", "maxHold": "1s", "mode": "Observe"}),
        (MOST, {"queueTimeout": "168h", "lease": "1h", "maxHold": "720h", "whileDraining": "Queue"}),
        (7, {"queueTimeout": "250ms", "lease": "1m30s", "maxHold": "1.5h"}),
        (7, {"queueTimeout": "0"}),
    ],
)
def test_values_up_to_the_bounds_are_kept_as_written(submit, size, fields):
    sizes = {"maxParallelization": size, "maxQueueing": size}
    written = sizes | fields | {"perKey": sizes}
    result = submit(manifest(spec=written))
    assert result.returncode == 0, result.stderr
    assert written.items() <= json.loads(result.stdout)["spec"].items()


@pytest.mark.parametrize("size", [-1, MOST + 1, 1.5, "ten"])
def test_a_bad_size_is_refused_by_name(submit, size):
    sizes = {"maxParallelization": size, "maxQueueing": size}
    result = submit(manifest(spec=sizes | {"perKey": sizes}))
    assert result.returncode != 0
    for name in sizes:
        assert f"spec.{name}" in result.stderr
        assert f"spec.perKey.{name}" in result.stderr


@pytest.mark.parametrize(
    "durations",
    [
        pytest.param(("-1ns", "4999ms", "999ms"), id="too short"),
        pytest.param(("168h1ns", "1h1ns", "720h1ns"), id="too long"),
        *[(text,) * 3 for text in ("", "30", "1d", "banana 5s", "30s ", "30s\n", "30S", "9" * 20 + "h")],
    ],
    ids=repr,
)
def test_a_bad_duration_is_refused_with_its_name_and_range(submit, durations):
    queue_timeout, lease, max_hold = durations
    result = submit(manifest(spec=spec(queueTimeout=queue_timeout, lease=lease, maxHold=max_hold)))
    assert result.returncode != 0
    assert "queueTimeout must be a duration from 0s to 168h" in result.stderr
    assert "lease must be a duration from 5s to 1h" in result.stderr
    assert "maxHold must be a duration from 1s to 720h" in result.stderr


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({}, "spec: Required"),
        ({"spec": {}}, "spec.maxParallelization: Required"),
        ({"spec": spec(maxQueuing=1)}, 'unknown field "spec.maxQueuing"'),
        ({"spec": spec(mode="enforce")}, "spec.mode: Unsupported value"),
        ({"spec": spec(whileDraining="Drop")}, "spec.whileDraining: Unsupported value"),
        ({"spec": spec(lease=30)}, "spec.lease in body must be of type string"),
        ({"spec": spec(lease="1s" * 17)}, "spec.lease: Too long"),
    ],
)
def test_a_missing_misspelt_or_mistyped_field_is_refused_by_name(submit, fields, complaint):
    result = submit(manifest(**fields))
    assert result.returncode != 0
    assert complaint in result.stderr


def test_each_wrong_rate_and_each_repeated_name_or_key_is_refused_by_its_path(submit):
    rate = {"name": "tokens", "limit": 10, "per": "1m"}
    wrong = [rate | {"burst": 11}, rate | {"per": "1d"}]
    overrides = [{"key": "acme"}, {"key": "acme", "rates": wrong}]
    result = submit(manifest(spec=spec(rates=wrong, perKey={"rates": wrong, "overrides": overrides})))
    assert 'spec.perKey.overrides[1]: Duplicate value: {"key":"acme"}' in result.stderr
    for path in ("spec.rates", "spec.perKey.rates", "spec.perKey.overrides[1].rates"):
        assert f'{path}[1]: Duplicate value: {{"name":"tokens"}}' in result.stderr
        assert re.search(
            re.escape(f"{path}[0].burst: ") + ".*must not be above the rate's limit", result.stderr
        )
        assert re.search(re.escape(f"{path}[1].per: ") + ".*duration from 10ms to 744h", result.stderr)


def test_the_most_rates_of_the_most_keys_are_within_the_budget_for_validation(submit):
    rates = [{"name": f"r{n}", "limit": 9, "burst": 9, "per": "0" * 30 + "1h"} for n in range(MAX_RATES)]
    overrides = [{"key": f"tenant-{n}", "rates": rates} for n in range(MAX_OVERRIDES)]
    result = submit(manifest(spec=spec(rates=rates, perKey={"rates": rates, "overrides": overrides})))
    assert result.returncode == 0, result.stderr[:1000]
    assert json.loads(result.stdout)["spec"]["perKey"]["overrides"] == overrides


def test_a_new_bulkhead_reads_as_not_yet_observed(kubectl):
    assert stored(kubectl)["status"] == {"observedGeneration": -1}


def test_scale_sets_the_size_within_its_bounds(kubectl):
    kubectl("scale", "bh", "payments", "--replicas=0")
    refused = kubectl("scale", "bh", "payments", f"--replicas={MOST + 1}", check=False)
    assert "spec.maxParallelization" in refused.stderr
    bulkhead = stored(kubectl)
    assert (bulkhead["spec"]["maxParallelization"], bulkhead["metadata"]["generation"]) == (0, 2)


def test_status_is_kept_whole_and_shown_by_get(kubectl):
    status = {
        "observedGeneration": 1,
        "maxParallelization": 10,
        "currentLimit": 10,
        "inUse": 7,
        "queued": 3,
        "peakInUse": 9,
        "overLimit": 2**40,
        "holders": [{"pod": "web-0", "namespace": "shop", "inUse": 7}],
        "conditions": [READY],
    }
    write_status(kubectl, status)
    bulkhead = stored(kubectl)
    assert (bulkhead["status"], bulkhead["metadata"]["generation"]) == (status, 1)
    header, row = (line.split() for line in kubectl("get", "bh").stdout.splitlines())
    assert header == [
        "NAME",
        "LIMIT",
        "QUEUE-LIMIT",
        "MODE",
        "IN-USE",
        "QUEUED",
        "READY",
        "CURRENT-LIMIT",
        "OVERRIDE",
        "UNTIL",
        "AGE",
    ]
    assert row[:-1] == ["payments", "10", "20", "Enforce", "7", "3", "True", "10"]


def test_status_has_at_most_twenty_holders_and_one_condition_of_a_type(kubectl):
    holders = [{"pod": f"web-{index}", "inUse": 1} for index in range(21)]
    write_status(kubectl, {"holders": holders[:20]})
    refused = write_status(kubectl, {"holders": holders, "conditions": [READY, READY]}, check=False)
    assert "status.holders: Too many" in refused.stderr
    assert "status.conditions[1]: Duplicate" in refused.stderr


@pytest.mark.parametrize("crd", [CRD, OVERRIDE_CRD], ids=lambda path: path.stem)
def test_explain_describes_every_field(api_server, crd):
    def undescribed(schema):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            if "description" not in field:
                yield name
            yield from undescribed(field)

    schema = yaml.safe_load(crd.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    # The API server describes these three itself.
    assert list(undescribed(schema)) == ["apiVersion", "kind", "metadata"]
    assert "silent process" in api_server.kubectl("explain", "bh.spec.lease").stdout
