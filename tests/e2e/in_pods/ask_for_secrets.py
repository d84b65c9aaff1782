"""Prints how the API server answers this pod's token. Arguments: the release's namespace, and a client's."""

import json
import sys

from kubernetes import client, config

config.load_incluster_config()
api = client.CoreV1Api()


def status_of(request, *args, **options):
    try:
        request(*args, **options)
    except client.ApiException as error:
        return error.status
    return 200


def apply(namespace, name, kind="Opaque"):
    metadata = {"name": name, "annotations": {"kubernetes.io/service-account.name": "default"}}
    body = {"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata}
    options = {"field_manager": "test", "dry_run": "All", "_content_type": "application/apply-patch+yaml"}
    return status_of(api.patch_namespaced_secret, name, namespace, body, **options)


home, shop = sys.argv[1:]
answers = {
    "list": status_of(api.list_namespaced_secret, home),
    "other name": apply(shop, "database"),
    "other namespace": apply(home, "bulkheads-redis"),
    "token": apply(shop, "bulkheads-redis", "kubernetes.io/service-account-token"),
    "its own": apply(shop, "bulkheads-redis"),
}
print(json.dumps(answers))
