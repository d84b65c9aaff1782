"""Pods on an API server that has no kubelet, and local processes that believe they run in them."""

import tempfile
from pathlib import Path

from tests.support import rest


def create_pod(site, name, namespace=None):
    """Returns its uid."""
    spec = {"containers": [{"name": "app", "image": "app"}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    path = rest.path_of(namespace or site.namespace, "pod")
    return rest.request(site.api_server, "POST", path, pod)["metadata"]["uid"]


def delete_pod(site, name, namespace=None):
    """It is gone at once, since it is on no node."""
    rest.request(site.api_server, "DELETE", rest.path_of(namespace or site.namespace, "pod", name))


def kubelet_mounts(site, uid, namespace=None):
    """A directory with the two files from which a client learns its pod."""
    mounted = Path(tempfile.mkdtemp(dir=site.directory))
    (mounted / "namespace").write_text(namespace or site.namespace)
    source = f"/var/lib/kubelet/pods/{uid}/containers/app/5d1c3e7a"
    (mounted / "mountinfo").write_text(f"91 80 8:1 {source} /dev/termination-log rw - ext4 /dev/sda1 rw\n")
    return mounted


def hold_in_pod(site, hostname, uid, namespace=None):
    return site.start_holder(hostname, kubelet_mounts(site, uid, namespace)).acquire()
