"""The requests to the API server that credentials need."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bulkheads_operator.cluster import Cluster
from bulkheads_operator.credentials.settings import CLIENT_SECRET, Settings
from bulkheads_operator.decisions.resource import Json

INSTALLATION = "bulkheads.dev/installation"
"""The annotation that says whose a Secret is. The chart's admission policy reads it too."""

_MANAGER = "bulkheads-operator"
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


@dataclass(frozen=True, slots=True)
class Secret:
    metadata: Json
    data: Mapping[str, str]

    def __repr__(self) -> str:
        return f"<Secret {self.metadata.get('namespace')}/{self.metadata.get('name')}>"

    @classmethod
    def from_body(cls, body: Json) -> Secret:
        data = body.get("data") or {}
        texts = {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
        return cls(body["metadata"], texts)

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.metadata.get("annotations") or {}

    def is_owned_by(self, owners: Sequence[Json]) -> bool:
        return all(owner in self.metadata.get("ownerReferences", ()) for owner in owners)


class CredentialsApi(Cluster):
    def __init__(self, settings_name: str) -> None:
        """`settings_name` is the ConfigMap's NAMESPACE/NAME."""
        super().__init__(())
        self.namespace, _, self.config_map = settings_name.partition("/")

    def settings(self) -> Settings:
        return Settings.from_config_map(self._request("GET", self._own("configmaps", self.config_map)))

    def own_secret(self, name: str) -> Secret | None:
        body = self._get(self._own("secrets", name))
        return Secret.from_body(body) if body else None

    def client_secrets(self) -> dict[str, Secret]:
        """By namespace, whoever made them."""
        found = self._request("GET", "/api/v1/secrets", query=by_name(CLIENT_SECRET))["items"]
        return {body["metadata"]["namespace"]: Secret.from_body(body) for body in found}

    def namespace_metadata(self, selector: str = "") -> dict[str, Json]:
        query = {"labelSelector": selector}
        found = self._request("GET", "/api/v1/namespaces", query=query, accept=_METADATA_LIST)["items"]
        return {each["metadata"]["name"]: each["metadata"] for each in found or ()}

    def present_version(self, path: str, selection: Mapping[str, str]) -> str:
        """Where to start a watch. Some servers refuse one that names no version."""
        found = self._request("GET", path, query={**selection, "limit": 1}, accept=_METADATA_LIST)
        return str(found["metadata"]["resourceVersion"])

    def pods(self, namespace: str) -> Iterator[Json]:
        return self._list_in_pages(f"/api/v1/namespaces/{namespace}/pods")

    def service_as_owner(self, name: str) -> Json:
        return _as_owner(self._request("GET", self._own("services", name)))

    def release_as_owners(self, settings: Settings) -> list[Json]:
        """What lasts until the uninstall. There is nothing if the chart makes no roles."""
        path = f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{settings.owner_role}"
        return [_as_owner(self._request("GET", path))] if settings.owner_role else []

    def create_empty_secret(self, name: str, installation: str) -> Secret:
        """Returns the Secret as it is, if another replica was quicker."""
        metadata = {"namespace": self.namespace, "name": name, "annotations": {INSTALLATION: installation}}
        # Under a name of its own, or the apply would remove the other replica's data.
        return self._apply({"metadata": metadata}, f"{_MANAGER}-create")

    def write_secret(
        self,
        namespace: str,
        name: str,
        data: Mapping[str, str],
        annotations: Mapping[str, str],
        owners: Sequence[Json],
        replaces: Secret | None,
    ) -> Secret:
        """Raises an ApiError with the code 409 if the Secret has changed since `replaces`."""
        metadata = {
            "namespace": namespace,
            "name": name,
            "labels": {"bulkheads.dev/release-namespace": self.namespace},
            "annotations": annotations,
            "ownerReferences": owners,
            "resourceVersion": replaces.metadata["resourceVersion"] if replaces else "",
        }
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
        return self._apply({"metadata": metadata, "data": encoded}, _MANAGER)

    def delete_secret(self, secret: Secret) -> None:
        metadata = secret.metadata
        path = f"/api/v1/namespaces/{metadata['namespace']}/secrets/{metadata['name']}"
        self._request("DELETE", path, {"preconditions": {"resourceVersion": metadata["resourceVersion"]}})

    def _apply(self, body: Json, manager: str) -> Secret:
        """RBAC can confine the creation of an object to one name only if that is a server-side apply."""
        path = "/api/v1/namespaces/{namespace}/secrets/{name}".format(**body["metadata"])
        body = {"apiVersion": "v1", "kind": "Secret", "type": "Opaque", **body}
        query = {"fieldManager": manager, "force": "true"}
        return Secret.from_body(
            self._request("PATCH", path, body, query, patch_type="application/apply-patch+yaml")
        )

    def _own(self, kind: str, name: str) -> str:
        return f"/api/v1/namespaces/{self.namespace}/{kind}/{name}"


def by_name(name: str) -> dict[str, str]:
    """The query with which a right on one name is enough to list or watch."""
    return {"fieldSelector": f"metadata.name={name}"}


def _as_owner(body: Json) -> Json:
    metadata = body["metadata"]
    return {
        "apiVersion": body["apiVersion"],
        "kind": body["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
    }
