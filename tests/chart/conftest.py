import pytest

from bulkheads_operator.sandbox import ApiServer
from tests.chart.release import Release
from tests.support import rest
from tests.support.matrices import first_only
from tests.support.programs import HELM_4, HELM_BUILDS


@pytest.fixture
def new_namespace(api_server):
    """Makes namespaces that warn of pods that break the restricted Pod Security Standard."""
    names = []

    def create(name=None):
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        names.append(rest.create_namespace(api_server, name, labels))
        return names[-1]

    yield create
    for name in names:
        rest.delete_bulkheads(api_server, name)


@pytest.fixture
def new_release(api_server, new_namespace, tmp_path):
    """Makes releases that are not installed yet, each in a namespace of its own."""

    def create(helm=HELM_4):
        namespace = new_namespace()
        return Release(api_server, namespace, tmp_path / namespace, helm)

    return create


@pytest.fixture
def release(new_release):
    return new_release()


@pytest.fixture(params=first_only(*HELM_BUILDS), ids=lambda build: f"helm-{build.version}")
def helm(request):
    return request.param


@pytest.fixture
def own_api_server(tmp_path):
    """For a test that restarts the server, or changes its CRDs."""
    with ApiServer(tmp_path / "api-server") as server:
        yield server
