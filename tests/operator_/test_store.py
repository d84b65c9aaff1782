"""The watch, a list and the reply to a status write each travel alone, and may arrive in any order."""

import pytest

from bulkheads_operator.cluster import Cluster
from bulkheads_operator.reader import Reader
from bulkheads_operator.store import OverrideStore, Store


class SlowCluster(Cluster):
    """Runs `meanwhile` once, after the API server has answered and before the caller hears of it."""

    meanwhile = None

    def _request(self, *args, **options):
        reply = super()._request(*args, **options)
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            meanwhile()
        return reply


@pytest.fixture
def cluster(site, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(site.api_server.kubeconfig))
    site.apply(maxParallelization=1, wait=False)
    return SlowCluster([site.namespace])


@pytest.fixture
def store():
    return Store(on_edit=lambda name: None, on_other_change=lambda name: None)


@pytest.fixture
def reader(cluster, store):
    reader = Reader(cluster, store, OverrideStore(on_edit=lambda name: None))
    reader.read_all()
    return reader


@pytest.mark.parametrize("late", ["list", "get", "status write"])
def test_a_reply_that_a_deletion_overtook_does_not_undo_it(site, cluster, store, reader, late):
    name = site.payments.name
    resource = store.get(name)

    def delete():
        site.kubectl("delete", "bh", "payments")
        store.update(resource, deleted=True)

    cluster.meanwhile = delete
    if late == "status write":
        store.update(cluster.replace_status(resource, {"observedGeneration": 1}))
    else:
        reader.read_all() if late == "list" else reader.read([name])
    assert (store.get(name), store.get_deleted(name)) == (None, resource)

    site.apply(maxParallelization=2, wait=False)
    store.update(cluster.bulkhead(name))
    assert (store.get(name).limits.max_parallelization, store.get_deleted(name)) == (2, None)


def test_a_list_that_an_edit_overtook_does_not_undo_it(site, cluster, store, reader):
    def edit():
        site.patch(maxParallelization=2, wait=False)
        store.update(cluster.bulkhead(site.payments.name))

    cluster.meanwhile = edit
    reader.read_all()
    assert store.get(site.payments.name).limits.max_parallelization == 2


def test_a_deleted_resource_returns_if_the_api_server_has_it_as_after_a_restore_of_etcd(site, store, reader):
    resource = store.get(site.payments.name)
    store.update(resource, deleted=True)
    reader.read_all()
    assert store.get(resource.name) == resource
