"""The operator's requests to the API server, but for kopf's watch. All block, and all are thread-safe."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus

import urllib3
from kubernetes import client

from bulkheads_operator.connection import AGENT, CredentialsError, connect
from bulkheads_operator.decisions.events import Event
from bulkheads_operator.decisions.resource import API_VERSION, GROUP, Json, Object, Override, Resource

_TIMEOUT = 5.0
_PAGE_LENGTH = 200
# The server ends each watch after this long, so a longer silence means that the connection is dead.
_WATCH_SECONDS = 15
_MERGE_PATCH = "application/merge-patch+json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    """`code` is the HTTP status, or 0 if there was no answer. `details` are those of the Status object."""

    def __init__(self, message: str, code: int = 0, details: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.details = details or {}


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Cluster:
    """Methods raise ApiError. Replies stay plain JSON: the typed models cost time and 20 MB."""

    def __init__(self, namespaces: Collection[str]) -> None:
        self.namespaces = frozenset(namespaces)
        """Empty for all."""
        self._client = _connect()

    def watches(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def uid(self) -> str:
        """Tells this cluster from every other, and outlives any installation in it."""
        return str(self._request("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"])

    def require_crd(self) -> None:
        if all(group["name"] != GROUP for group in self._request("GET", "/apis")["groups"]):
            raise ApiError("the Bulkhead CRD is not installed")

    def bulkheads(self, namespace: str | None) -> Iterator[Resource]:
        """None lists all namespaces."""
        return map(Resource.from_body, self._items(Resource.PLURAL, namespace))

    def overrides(self, namespace: str | None) -> Iterator[Override]:
        return map(Override.from_body, self._items(Override.PLURAL, namespace))

    def bulkhead(self, name: str) -> Resource | None:
        body = self._get(_path(Resource.PLURAL, name))
        return Resource.from_body(body) if body else None

    def pod(self, namespace: str, name: str) -> Json | None:
        return self._get(f"/api/v1/namespaces/{namespace}/pods/{name}")

    def watch_pods(self, namespace: str | None, after_version: str) -> Iterator[tuple[str, Json]]:
        """Yield each event's type and the pod's metadata, until the server ends the watch."""
        path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
        return self.watch_metadata(path, after_version, {})

    def watch_metadata(
        self, path: str, after_version: str, selection: Mapping[str, str]
    ) -> Iterator[tuple[str, Json]]:
        """The same for any collection. `selection` is the query that picks some of its objects."""
        query = {
            **selection,
            "watch": "true",
            "resourceVersion": after_version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
        }
        timeout = (_TIMEOUT, _WATCH_SECONDS + _TIMEOUT)
        with (
            _network_errors(),
            self._send("GET", path, query=query, accept=_METADATA_ONLY, timeout=timeout) as lines,
        ):
            for line in lines:
                event = _decode(line, lines.status)
                if event["type"] == "ERROR":
                    raise _refusal(event["object"]["code"], event["object"])
                yield event["type"], event["object"]["metadata"]

    def replace_status[Subject: (Resource, Override)](
        self, resource: Subject, status: Json
    ) -> Subject | None:
        """Returns None, and writes nothing, if the resource is no longer at this version."""
        patch = {
            "metadata": {"resourceVersion": str(resource.version)},
            "status": _merge_patch(resource.status, status),
        }
        path = f"{_path(resource.PLURAL, resource.name)}/status"
        try:
            return resource.from_body(self._request("PATCH", path, patch))
        except ApiError as error:
            if error.code in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return None
            raise

    def post_event(self, resource: Object, event: Event, when: str) -> None:
        namespace, _, name = resource.name.partition("/")
        subject = {"apiVersion": API_VERSION, "kind": resource.KIND, "namespace": namespace, "name": name}
        body = {
            "metadata": {"generateName": f"{name[:50].rstrip('.-')}-"},
            "involvedObject": {**subject, "uid": resource.uid},
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "source": {"component": AGENT},
            "reportingComponent": AGENT,
            "firstTimestamp": when,
            "lastTimestamp": when,
            "count": 1,
        }
        self._request("POST", f"/api/v1/namespaces/{namespace}/events", body)

    def _items(self, plural: str, namespace: str | None) -> Iterator[Json]:
        scope = f"namespaces/{namespace}/" if namespace else ""
        return self._list_in_pages(f"/apis/{API_VERSION}/{scope}{plural}")

    def _list_in_pages(self, path: str) -> Iterator[Json]:
        query: Json = {"limit": _PAGE_LENGTH, "continue": ""}
        while True:
            page = self._request("GET", path, query=query)
            yield from page["items"]
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def _get(self, path: str) -> Json | None:
        try:
            return self._request("GET", path)
        except ApiError as error:
            # A proxy, or a server that is starting, also answers 404, but does not name the object.
            if error.code == HTTPStatus.NOT_FOUND and error.details.get("name") == path.rpartition("/")[2]:
                return None
            raise

    def _request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, object] | None = None,
        *,
        accept: str = "application/json",
        patch_type: str = _MERGE_PATCH,
    ) -> Json:
        with _network_errors():
            response = self._send(method, path, body, query, accept=accept, patch_type=patch_type)
            return _decode(response.data, response.status)

    def _send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Mapping[str, object] | None = None,
        *,
        accept: str = "application/json",
        patch_type: str = _MERGE_PATCH,
        timeout: float | tuple[float, float] = _TIMEOUT,
    ) -> urllib3.HTTPResponse:
        """Returns a successful response, whose body is yet to be read."""
        api = self._client
        content_type = patch_type if method == "PATCH" else "application/json"
        request = api.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": accept, "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        response: urllib3.HTTPResponse = api.call_api(*request, _request_timeout=timeout).response
        if response.status == HTTPStatus.UNAUTHORIZED:
            self._client = _connect()  # the token may have been replaced on disk
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _refusal(response.status, _decode(response.data, response.status))
        return response


@contextmanager
def _network_errors() -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, client.ApiException) as error:
        raise ApiError(f"cannot reach the API server: {error}") from error


def _decode(data: bytes, code: int) -> Json:
    try:
        reply: Json = json.loads(data)
    except ValueError:
        raise ApiError(f"the API server answered {code}: {data!r:.200}", code) from None
    return reply


def _refusal(code: int, status: Json) -> ApiError:
    return ApiError(f"the API server answered {code}: {status.get('message')}", code, status.get("details"))


def _connect() -> client.ApiClient:
    try:
        return connect()
    except CredentialsError as error:
        raise ApiError(str(error)) from error


def _path(plural: str, name: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{name.replace('/', f'/{plural}/')}"


def _merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch that turns one into the other: null removes a field, at any depth."""
    return dict.fromkeys(old) | {
        field: _merge_patch(old.get(field, {}), value) if isinstance(value, dict) else value
        for field, value in new.items()
    }
