"""Prints how the API server answers this pod's token. Arguments: the release's namespace, and a client's."""

import json
import os
import sys
from pathlib import Path

import urllib3

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
HEADERS = {
    "Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}",
    "Content-Type": "application/apply-patch+yaml",
}
# The kubernetes package needs about all the memory that this pod has.
api = urllib3.HTTPSConnectionPool(
    os.environ["KUBERNETES_SERVICE_HOST"],
    int(os.environ["KUBERNETES_SERVICE_PORT"]),
    headers=HEADERS,
    ca_certs=str(ACCOUNT / "ca.crt"),
)


def apply(namespace, name, kind="Opaque"):
    metadata = {"name": name, "annotations": {"kubernetes.io/service-account.name": "default"}}
    body = {"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata}
    path = f"/api/v1/namespaces/{namespace}/secrets/{name}?fieldManager=test&dryRun=All"
    return api.request("PATCH", path, body=json.dumps(body)).status


home, shop = sys.argv[1:]
answers = {
    "list": api.request("GET", f"/api/v1/namespaces/{home}/secrets").status,
    "other name": apply(shop, "database"),
    "other namespace": apply(home, "bulkheads-redis"),
    "token": apply(shop, "bulkheads-redis", "kubernetes.io/service-account-token"),
    "its own": apply(shop, "bulkheads-redis"),
}
print(json.dumps(answers))
