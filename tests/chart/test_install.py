"""Installing, upgrading and uninstalling, with Helm 3 and 4."""

import shutil
import tomllib

import pytest
import yaml

from tests.chart.release import CHART, ROOT, Release
from tests.support.programs import HELM_4, HELM_BUILDS
from tests.support.rest import apply_bulkhead, request

CRD_NAME = "bulkheads.bulkheads.dev"
CRD = f"crd/{CRD_NAME}"
OVERRIDE_CRD = "crd/bulkheadoverrides.bulkheads.dev"


def test_the_charts_crds_are_copies_of_the_sources():
    for copy, source in {"crd": "bulkheads", "override-crd": "bulkheadoverrides"}.items():
        copy, source = CHART / "files" / f"{copy}.yaml", ROOT / "crds" / f"{source}.yaml"
        assert copy.read_text() == source.read_text(), f"run: cp {source} {copy}"


def test_the_chart_and_the_example_name_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    example = yaml.safe_load((ROOT / "examples" / "deployment" / "kustomization.yaml").read_text())
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert example["images"][0]["newTag"] == version


def test_the_crd_is_upgraded_and_outlives_an_uninstall_with_its_bulkheads(own_api_server, tmp_path, helm):
    api = own_api_server

    def crd_spec():
        return request(api, "GET", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{CRD_NAME}")[
            "spec"
        ]

    spec = crd_spec()
    older = shutil.copytree(CHART, tmp_path / "older")
    older_crd = older / "files" / "crd.yaml"
    older_crd.write_text(older_crd.read_text().replace("shortNames: [bh]", "shortNames: [old]"))

    release = Release(api, "default", tmp_path, helm)
    api.kubectl("delete", CRD, OVERRIDE_CRD)
    release.helm("install", "bulkheads", older)
    assert crd_spec()["names"]["shortNames"] == ["old"]
    release.deploy(crds={"enabled": True})
    assert crd_spec() == spec

    api.kubectl("wait", "--for=condition=Established", CRD)
    apply_bulkhead(api, "default/payments", maxParallelization=3)
    release.helm("uninstall", "bulkheads")
    assert release.get("bulkhead/payments")["spec"]["maxParallelization"] == 3

    release.deploy(crds={"enabled": True, "keep": False})
    release.helm("uninstall", "bulkheads")
    api.kubectl("wait", "--for=delete", CRD, OVERRIDE_CRD)


def test_all_pods_meet_the_restricted_pod_security_standard(release):
    assert "PodSecurity" not in release.deploy().stderr
    lax = {"securityContext": {"allowPrivilegeEscalation": True}}
    assert "PodSecurity" in release.deploy(**lax).stderr
    example = ("apply", "--dry-run=server", "--kustomize", ROOT / "examples" / "deployment")
    assert release.api.kubectl(*example, "--namespace", release.namespace).stderr == ""


def test_a_field_that_kubernetes_does_not_know_fails_an_install(release):
    """So every other test that installs the chart also shows that its objects are valid."""
    assert "nodeAfinity" in release.deploy(check=False, affinity={"nodeAfinity": {}}).stderr


@pytest.mark.parametrize("helm", HELM_BUILDS, ids=str)
def test_new_namespaces_or_a_new_password_restart_no_pod(new_release, helm):
    release = new_release(helm)

    def pods():
        workloads = ("statefulset/bulkheads-redis", "deployment/bulkheads-operator")
        return [release.get(workload)["spec"]["template"] for workload in workloads]

    assert "kubectl apply --namespace shop" in release.deploy(clientNamespaces=["shop"]).stdout
    before = pods()
    selector, redis = {"matchLabels": {"a": "b"}}, {"password": "a new password, to rotate"}
    release.deploy(clientNamespaces=["reports"], clientNamespaceSelector=selector, redis=redis)
    assert pods() == before


@pytest.mark.parametrize("helm", HELM_BUILDS, ids=str)
@pytest.mark.long
def test_a_helm_upgrade_treats_a_size_set_by_hand_as_the_docs_say(new_release, tmp_path, helm):
    release, chart = new_release(helm), tmp_path / "application"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: application, version: 1.0.0}")
    shutil.copy(ROOT / "examples" / "deployment" / "bulkhead.yaml", chart / "templates")
    release.helm("install", "application", chart)
    release.api.kubectl("scale", "bulkhead/backend", "--replicas=9", "--namespace", release.namespace)

    upgrade = release.helm("upgrade", "application", chart, check=False)
    assert release.get("bulkhead/backend")["spec"]["maxParallelization"] == 9
    if helm == HELM_4:
        assert "conflict" in upgrade.stderr
        release.helm("upgrade", "application", chart, "--force-conflicts")
        assert release.get("bulkhead/backend")["spec"]["maxParallelization"] == 4
    else:
        assert upgrade.returncode == 0
