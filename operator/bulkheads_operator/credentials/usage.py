"""Who would be refused if an account's old passwords were retired now.

Connections are not the whole answer: an idle pod has none, and still has the password in its environment.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from bulkheads.transport.target import URL_FILE_VARIABLE, URL_VARIABLE
from bulkheads_operator.credentials.accounts import MOUNT_LAG
from bulkheads_operator.credentials.settings import CLIENT_SECRET
from bulkheads_operator.decisions.resource import Json

START_MARGIN = 3.0
"""A container that started this soon after its Secret changed may have the old one, or a clock may be off."""


@dataclass(frozen=True, slots=True)
class RedisClient:
    node: str
    id: str
    user: str
    address: str


@dataclass(slots=True)
class Usage:
    users: dict[str, str] = field(default_factory=dict)
    """Who has an old password, and how that is known."""
    movable: list[RedisClient] = field(default_factory=list)
    """Connections whose owners read the password again when they connect."""


def find_usage(
    old: Collection[RedisClient],
    new: Collection[RedisClient],
    pods: Iterable[Json],
    issued: float,
    now: float,
) -> Usage:
    """`old` and `new` are the connections by their password, and `issued` is when the Secret got the new."""
    usage, unexplained = Usage(), {client.address for client in old}
    for pod in pods:
        if pod["status"].get("phase") in ("Succeeded", "Failed"):
            continue  # Another pod may have its address by now.
        addresses = set() if pod["spec"].get("hostNetwork") else _addresses(pod)
        connections = [client for client in old if client.address in addresses]
        has_new = any(client.address in addresses for client in new)
        unexplained -= addresses

        starts = list(_starts(pod))
        started_by = issued + (-START_MARGIN if has_new else START_MARGIN)
        ways = {way for way, started in starts if started <= started_by}
        name = f"pod/{pod['metadata']['name']}"
        if "once" in ways:
            usage.users[name] = "started with it: restart the pod"
        elif connections and any(way == "file" for way, _ in starts):
            usage.users[name] = "is connected with it, and moves by itself once its file is refreshed"
            usage.movable += connections
        elif connections:
            usage.users[name] = "is connected with it"
        elif "file" in ways and not has_new and now < issued + MOUNT_LAG:
            usage.users[name] = "may have it in its file, which is refreshed within 2 minutes"
    usage.users |= dict.fromkeys(sorted(unexplained), "is connected with it")
    return usage


def _addresses(pod: Json) -> set[str]:
    return {each["ip"] for each in pod["status"].get("podIPs", ())}


def _starts(pod: Json) -> Iterator[tuple[str, float]]:
    """For each running container that has the Secret: how it reads that, and when it started."""
    spec, status = pod["spec"], pod["status"]
    containers = {each["name"]: each for each in (*spec["containers"], *spec.get("initContainers", ()))}
    for each in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())):
        started = each.get("state", {}).get("running", {}).get("startedAt")
        if started and (way := _way_of_reading(containers[each["name"]], spec)):
            yield way, datetime.fromisoformat(started).timestamp()


def _way_of_reading(container: Json, spec: Json) -> Literal["once", "file"] | None:
    volumes = {volume["name"] for volume in spec.get("volumes", ()) if _has_the_secret(volume)}
    mounts = [mount for mount in container.get("volumeMounts", ()) if mount["name"] in volumes]
    variables = container.get("env", ())
    sources = [each.get("secretRef", {}) for each in container.get("envFrom", ())]
    sources += [each.get("valueFrom", {}).get("secretKeyRef", {}) for each in variables]
    has_variable = any(
        source.get("name") == CLIENT_SECRET and source.get("key", URL_VARIABLE) == URL_VARIABLE
        for source in sources
    )
    # The kubelet never refreshes a subPath.
    if any("subPath" in mount or "subPathExpr" in mount for mount in mounts):
        return "once"
    if mounts and (not has_variable or any(each["name"] == URL_FILE_VARIABLE for each in variables)):
        return "file"
    return "once" if has_variable else None


def _has_the_secret(volume: Json) -> bool:
    sources = volume.get("projected", {}).get("sources", ())
    projected = (each.get("secret", {}).get("name") for each in sources)
    return CLIENT_SECRET in (volume.get("secret", {}).get("secretName"), *projected)
