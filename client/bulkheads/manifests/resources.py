"""What a document declares. The checks raise TypeError or ValueError, with a message for the user."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bulkheads.spec import Limits, check_namespace, split_name

API_VERSION = "bulkheads.dev/v1"

_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_METADATA_FIELDS = (
    "name", "namespace", "labels", "annotations", "generateName", "uid", "resourceVersion", "generation",
    "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "ownerReferences", "finalizers",
    "managedFields", "selfLink",
)  # fmt: skip


def resources_in(place: str, document: Any) -> Iterator[tuple[str, Any]]:
    """Yield the document itself, or the items of a List, each after a description of where it is."""
    if isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document:
        items = document["items"] or []
        for number, item in enumerate(items if isinstance(items, list) else [None], 1):
            yield from resources_in(f"{place}, item {number}", item)
    else:
        yield place, document


def is_bulkhead(resource: object) -> bool:
    if not isinstance(resource, dict):
        raise TypeError(f"expected a resource with an apiVersion and a kind, not {resource!r:.40}")
    version, kind = resource.get("apiVersion"), resource.get("kind")
    if not (isinstance(version, str) and isinstance(kind, str)):
        raise ValueError(f"apiVersion and kind are required; a Bulkhead's are {API_VERSION} and Bulkhead")
    if kind.lower() == "bulkheadoverride":
        raise ValueError(
            "a BulkheadOverride needs the operator, which ends it on time: "
            "create it with kubectl, or change the Bulkhead itself here"
        )
    # A near miss is a mistake, and passing over it would leave the old limits in force.
    is_meant = kind.lower() == "bulkhead" or version.lower().startswith("bulkheads.")
    if is_meant and (version, kind) != (API_VERSION, "Bulkhead"):
        raise ValueError(
            f"apiVersion and kind must be {API_VERSION} and Bulkhead, not {version!r:.40} and {kind!r:.40}"
        )
    return is_meant


def name_of(resource: Mapping[str, Any], namespace: str, other_namespaces: bool) -> str:
    metadata = resource.get("metadata")
    if not isinstance(metadata, dict) or metadata.get("name") is None:
        raise ValueError("metadata.name is required")
    _check_fields("metadata", metadata, _METADATA_FIELDS)
    for key in ("name", "namespace"):
        if not isinstance(metadata.get(key), str | None):
            raise TypeError(f"metadata.{key} must be text, not {metadata[key]!r:.40}: put it in quotes")
    prefix, name = split_name(metadata["name"])
    if prefix:
        raise ValueError("metadata.name cannot contain '/': the namespace goes in metadata.namespace")
    own = check_namespace(metadata.get("namespace") or namespace)
    if own != namespace and not other_namespaces:
        raise ValueError(f"{name} is in namespace {own}, but {namespace} was asked for")
    return f"{own}/{name}"


def limits_of(resource: Mapping[str, Any]) -> Limits:
    _check_fields("the resource", resource, _FIELDS)
    if resource.get("spec") is None:
        raise ValueError("spec is required")
    return Limits.from_spec(resource["spec"])


def _check_fields(path: str, given: Iterable[object], known: tuple[str, ...]) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"{path} has an unknown field {name!r:.40}: check its spelling and indentation")
