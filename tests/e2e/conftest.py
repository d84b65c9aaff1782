"""These tests need KUBECONFIG, and BULKHEADS_E2E_IMAGE: the REPOSITORY:TAG that the nodes are to run."""

import os
from contextlib import ExitStack

import pytest

from bulkheads_operator.sandbox.programs import KUBECTL
from tests.e2e.site import CRDS, Site, run
from tests.e2e.steady import steady_caller_in


@pytest.fixture(scope="module")
def empty_site():
    """Namespaces with nothing installed yet. Each file of tests has its own."""
    image = os.environ.get("BULKHEADS_E2E_IMAGE", "")
    # The default context could be production.
    if not os.environ.get("KUBECONFIG") or ":" not in image.rpartition("/")[2]:
        pytest.exit(__doc__, returncode=2)
    if run(KUBECTL, "get", *CRDS, "--ignore-not-found"):
        pytest.exit("This cluster already has the Bulkhead CRD, which the tests would delete.", returncode=2)

    site = Site(image)
    with ExitStack() as cleanup:
        cleanup.callback(run, KUBECTL, "delete", *CRDS, "--ignore-not-found")
        for namespace in (site.system, site.shop, site.reports):
            cleanup.callback(namespace.delete)
        cleanup.callback(site.helm, "uninstall", "bulkheads", "--ignore-not-found")
        yield site


@pytest.fixture(scope="module")
def site(empty_site, tmp_path_factory):
    """The chart with its default values, and the example workload."""
    empty_site.deploy(empty_site.shop)
    empty_site.apply_example(tmp_path_factory.mktemp("e2e"))
    return empty_site


@pytest.fixture
def steady_caller():
    """Starts a steady caller in a namespace, and returns its `Witness`. It runs until the test ends."""
    with ExitStack() as callers:
        yield lambda namespace, **options: callers.enter_context(steady_caller_in(namespace, **options))


@pytest.fixture
def limit(site):
    """The backend is loaded to this limit before and after the test, and never past it between."""
    site.scale(4)
    start = len(site.peaks())
    yield 4
    site.wait_for_load(4)
    assert max(site.peaks()[start:]) == 4
