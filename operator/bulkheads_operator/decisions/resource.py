"""One version of a Bulkhead or of a BulkheadOverride, reduced to what the operator uses."""

import json
import math
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import sha256
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from bulkheads.spec import Limits, parse_duration, split_name

Json = dict[str, Any]

GROUP = "bulkheads.dev"
API_VERSION = f"{GROUP}/v1"

OVERRIDABLE = {"maxParallelization": "max_parallelization", "maxQueueing": "max_queueing", "mode": "mode"}

_limits_in_use: WeakValueDictionary[tuple[bytes, bool], Limits] = WeakValueDictionary()


@dataclass(frozen=True, slots=True, kw_only=True)
class Object:
    """What both kinds have."""

    KIND: ClassVar[str]
    PLURAL: ClassVar[str]

    name: str
    """`namespace/name`. A Bulkhead's is also its pool's."""
    uid: str
    generation: int
    version: int
    status: Json
    spec_error: str = ""
    """Why this operator cannot read the spec, as when the CRD is newer."""

    @property
    def short_name(self) -> str:
        return self.name.partition("/")[2]


@dataclass(frozen=True, slots=True, kw_only=True)
class Override(Object):
    KIND = "BulkheadOverride"
    PLURAL = "bulkheadoverrides"

    bulkhead: str = ""
    """`namespace/name`."""
    fields: Json
    """Those of OVERRIDABLE that it sets."""
    reason: str = ""
    created: float
    creation_order: int
    """Tells apart those that were created in one second: the first version that an operator saw."""
    until: float = 0.0

    @classmethod
    def from_body(cls, body: Json) -> Override:
        common, spec = _common_fields(body), body.get("spec") or {}
        override = cls(
            **common,
            fields={field: spec[field] for field in OVERRIDABLE if field in spec},
            created=datetime.fromisoformat(body["metadata"]["creationTimestamp"]).timestamp(),
            creation_order=common["status"].get("creationOrder", common["version"]),
        )
        try:
            bulkhead = f"{body['metadata']['namespace']}/{spec.get('bulkhead', '')}"
            split_name(bulkhead)
            override.applied_to(Limits(0))
            until = override.created + math.ceil(parse_duration("duration", spec.get("duration")))
        except (TypeError, ValueError) as error:
            return replace(override, spec_error=str(error))
        return replace(override, bulkhead=bulkhead, until=until, reason=spec.get("reason", ""))

    @property
    def mark(self) -> str:
        """How a pool's origin names this version of its spec."""
        return f"{self.uid}/{self.generation}"

    def applied_to(self, limits: Limits) -> Limits:
        return replace(limits, **{OVERRIDABLE[field]: value for field, value in self.fields.items()})


@dataclass(frozen=True, slots=True, kw_only=True)
class Resource(Object):
    KIND = "Bulkhead"
    PLURAL = "bulkheads"

    declared: Limits | None
    """None if there is a `spec_error`."""
    limits: Limits | None
    """What Redis is to enforce: the declared limits, under `override` if there is one."""
    override: Override | None = None
    overridden_until: float = 0.0
    """When the last of its overrides ends. An older one may outlast the one in force."""
    has_unknown_fields: bool = False
    """The CRD is newer than this operator, and so another replica may be."""

    @classmethod
    def from_body(cls, body: Json) -> Resource:
        common, spec = _common_fields(body), body.get("spec")
        for has_unknown_fields in (False, True):
            try:
                limits = _read_spec(spec, ignore_unknown=has_unknown_fields)
            except (TypeError, ValueError) as error:
                spec_error = str(error)
            else:
                return cls(**common, declared=limits, limits=limits, has_unknown_fields=has_unknown_fields)
        return cls(**common, declared=None, limits=None, spec_error=spec_error)

    @property
    def enforced_generation(self) -> int:
        """By its status. -1 before the first."""
        return int(self.status.get("observedGeneration", -1))

    @property
    def was_enforced(self) -> bool:
        return self.enforced_generation >= 0

    def under(self, override: Override | None, until: float) -> Resource:
        if override is None or self.declared is None:
            return self
        return replace(
            self, limits=override.applied_to(self.declared), override=override, overridden_until=until
        )


def _read_spec(spec: object, *, ignore_unknown: bool) -> Limits:
    """Each write of a status brings the spec again, and one with many overrides is slow to check."""
    key = sha256(json.dumps(spec).encode()).digest(), ignore_unknown
    if (limits := _limits_in_use.get(key)) is None:
        limits = _limits_in_use[key] = Limits.from_spec(spec, ignore_unknown=ignore_unknown)
    return limits


def _common_fields(body: Json) -> Json:
    metadata = body["metadata"]
    return {
        "name": f"{metadata['namespace']}/{metadata['name']}",
        "uid": metadata["uid"],
        "generation": metadata["generation"],
        "version": int(metadata["resourceVersion"]),
        "status": body.get("status") or {},
    }
