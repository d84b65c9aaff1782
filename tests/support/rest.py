"""Requests to an API server as its administrator, for set-up and polling.

Starting kubectl costs as much as fifty of these, so it is for the steps whose subject is what a user types.
"""

import uuid
from functools import lru_cache

from urllib3 import HTTPSConnectionPool

from bulkheads_operator.sandbox.ports import HOST

_PATCH_TYPES = {"merge": "application/merge-patch+json", "apply": "application/apply-patch+yaml"}
_GROUPS = {
    "bulkhead": "apis/bulkheads.dev/v1",
    "bulkheadoverride": "apis/bulkheads.dev/v1",
    "deployment": "apis/apps/v1",
    "statefulset": "apis/apps/v1",
}


class RestError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def path_of(namespace, kind, name=""):
    """`kind` is singular, in lower case."""
    return f"/{_GROUPS.get(kind, 'api/v1')}/namespaces/{namespace}/{kind}s/{name}".removesuffix("/")


@lru_cache(maxsize=2)
def _connections(api):
    return HTTPSConnectionPool(HOST, api.port, timeout=60, retries=False, ssl_context=api.tls_context())


def request(api, method, path, body=None, *, patch=None):
    headers = {
        "Authorization": f"Bearer {api.token}",
        "Content-Type": _PATCH_TYPES[patch] if patch else "application/json",
    }
    if body is not None:
        path += "?fieldValidation=Strict&fieldManager=tests" + ("&force=true" if patch == "apply" else "")
    response = _connections(api).request(method, path, json=body, headers=headers)
    reply = response.json()
    if response.status >= 300:
        raise RestError(response.status, reply["message"])
    return reply


def exists(api, path):
    try:
        request(api, "GET", path)
    except RestError as error:
        if error.status == 404:
            return False
        raise
    return True


def create_namespace(api, name=None, labels=None):
    name = name or f"test-{uuid.uuid4().hex[:12]}"
    request(api, "POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    return name


def apply_bulkhead(api, name, **spec):
    """`name` is `namespace/name`."""
    namespace, _, name = name.partition("/")
    resource = {
        "apiVersion": "bulkheads.dev/v1",
        "kind": "Bulkhead",
        "metadata": {"name": name},
        "spec": spec,
    }
    request(api, "PATCH", path_of(namespace, "bulkhead", name), resource, patch="apply")


def delete_bulkheads(api, namespace):
    request(api, "DELETE", path_of(namespace, "bulkhead"))
