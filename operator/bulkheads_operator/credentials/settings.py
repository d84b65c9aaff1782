"""What the chart asks for. It is in a ConfigMap, so all replicas see a change at once, and none restarts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from bulkheads_operator.decisions.resource import Json

CLIENT_SECRET = "bulkheads-redis"

_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


@dataclass(frozen=True, slots=True)
class BundledRedis:
    url: str
    """With no login, like each of `nodes`."""
    nodes: Sequence[str]
    commands: str
    """The ACL rules for the commands that a pool needs."""
    service: str
    """It owns the next two Secrets, which therefore last at least as long as this Redis."""
    server_secret: str
    operator_secret: str
    password_secret: str
    """The Secret that holds `redis.password`, if that is given."""
    ca_file: Path | None


@dataclass(frozen=True, slots=True)
class ExternalRedis:
    secret: str
    client_key: str


@dataclass(frozen=True, slots=True)
class Settings:
    namespace: str
    release: str
    redis: BundledRedis | ExternalRedis
    listed: Sequence[str] = ()
    selector: str = ""
    """As the API server's `labelSelector`. Empty selects nothing."""
    access: Mapping[str, Sequence[str]] = field(default_factory=dict)
    owner_role: str = ""
    """The ClusterRole that owns the clients' Secrets, so that an uninstall removes them."""

    @property
    def installation(self) -> str:
        return f"{self.namespace}/{self.release}"

    @classmethod
    def from_config_map(cls, config_map: Json) -> Settings:
        given = json.loads(config_map["data"]["settings.json"])
        redis: BundledRedis | ExternalRedis
        if external := given.get("externalRedis"):
            redis = ExternalRedis(external["secret"], external["clientKey"])
        else:
            bundled = given["redis"]
            redis = BundledRedis(
                url=bundled["url"],
                nodes=bundled["nodes"].split(","),
                commands=bundled["commands"],
                service=bundled["service"],
                server_secret=bundled["serverSecret"],
                operator_secret=bundled["operatorSecret"],
                password_secret=bundled["passwordSecret"],
                ca_file=Path(bundled["caFile"]) if bundled["caFile"] else None,
            )
        return cls(
            namespace=config_map["metadata"]["namespace"],
            release=given["release"],
            redis=redis,
            listed=given["clientNamespaces"],
            selector=_selector_text(given["clientNamespaceSelector"]),
            access=given["clientAccess"],
            owner_role=given["ownerRole"],
        )


def with_login(url: str, username: str, password: str, authority: str) -> str:
    """The certificate authority travels in the URL, so that a pod needs no mount for it."""
    scheme, _, location = url.partition("://")
    options = f"?ssl_ca_data={quote(authority, safe='')}" if authority else ""
    return f"{scheme}://{username}:{quote(password, safe='')}@{location}{options}"


def _selector_text(selector: Json) -> str:
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for each in selector.get("matchExpressions", ()):
        terms.append(
            _OPERATORS[each["operator"]].format(key=each["key"], values=",".join(each.get("values", ())))
        )
    return ",".join(terms)
