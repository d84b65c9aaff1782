"""Administering pools: what the operator and the `bulkheads` command do to Redis."""

import heapq
import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Literal, Self

from bulkheads.pool.scripts import SCRIPTS, keys_of
from bulkheads.pool.state import LISTED_PROCESSES, Adaptation, Claim, KeyState, Origin, PoolState
from bulkheads.pool.stored_limits import StoredLimits, encode_limits, encode_overrides
from bulkheads.spec import Limits, check_namespace
from bulkheads.transport.caller import Caller, ScriptCall
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import topology_of

ABSENT = 0
"""The revision of a pool that does not exist."""

_FORMAT = 1
# How Redis reports that a script tripped over what a pool's keys hold.
_DAMAGE = re.compile(r"Redis answered: (WRONGTYPE|UNSUPPORTED|ERR user_script)")


class UnreadablePool(RedisFailure):
    """Redis works, but this pool's keys hold something that this version did not write."""


class Verdict(StrEnum):
    WRITTEN = "written"
    REBUILT = "rebuilt"
    """An operator's write replaced what was left of a pool that could not be read."""
    CONFLICT = "conflict"
    """The pool is not as the caller thought. Look again."""
    FOREIGN = "foreign"
    """The pool has another owner."""


@dataclass(frozen=True, slots=True)
class Expiry:
    """What a pool goes back to by itself, unless it is written again before then."""

    at: float
    """On this process's wall clock."""
    limits: Limits
    origin: Origin


@dataclass(frozen=True, slots=True)
class Change:
    """A write to the pool `namespace/name`."""

    name: str
    limits: Limits
    origin: Origin = Origin()  # noqa: RUF009 - it is frozen
    revision: int | None = None
    """Write only if the pool has this revision. None: only over a lower generation of the same uid,
    under the same override."""
    intent: Literal["new", "restore", "delete", "repair", "rebuild"] = "restore"
    """A pool that is absent starts with a recovery, unless it is `new`. `delete` leaves a tombstone, which
    keeps the pool's own limits if it has any, and which `inspect` removes when its time is up. `repair`
    writes whoever the owner is. `rebuild` takes an unreadable pool for an absent one."""
    expiry: Expiry | None = None


@dataclass(frozen=True, slots=True)
class Decision:
    """The next size of an adaptive pool. It is written only if none has been since `basis` was read."""

    name: str
    limit: int
    state: str
    basis: Adaptation

    def encode(self) -> str:
        return json.dumps(asdict(self.basis) | {"limit": self.limit, "state": self.state})


class PoolAdmin:
    """Blocking and thread-safe. Methods raise RedisFailure, but the `_all` ones return it for each pool."""

    def __init__(self, target: object) -> None:
        """`target` is a URL or a redis-py client. Nothing is opened until the first call."""
        self._caller = Caller(topology_of(target))
        # Of the pools that have keys' overrides. Those are long, and the operator asks every second.
        self._known_limits: dict[str, StoredLimits] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._caller.close()

    def inspect(self, name: str) -> PoolState | None:
        """Describe a pool, tombstones too, after doing the upkeep that is due."""
        state = self.inspect_all([name])[name]
        if isinstance(state, RedisFailure):
            raise state
        return state

    def inspect_all(self, names: Iterable[str]) -> dict[str, PoolState | RedisFailure | None]:
        states: dict[str, PoolState | RedisFailure | None] = {}
        unsettled = list(names)
        while unsettled:
            found = self._inspect_once(unsettled)
            states |= found
            unsettled = [
                name for name, state in found.items() if isinstance(state, PoolState) and not state.settled
            ]
        return states

    def write(self, change: Change) -> Verdict:
        (verdict,) = self.write_all([change])
        if isinstance(verdict, RedisFailure):
            raise verdict
        return verdict

    def write_all(self, changes: Sequence[Change]) -> list[Verdict | RedisFailure]:
        calls = [
            ScriptCall(
                SCRIPTS["configure"],
                keys_of(change.name),
                (
                    encode_limits(change.limits),
                    _encode_origin(change.origin),
                    "" if change.revision is None else change.revision,
                    change.intent,
                    encode_overrides(change.limits),
                    *_expiry_arguments(change.expiry),
                ),
            )
            for change in changes
        ]
        return self._write_and_settle([change.name for change in changes], calls)

    def adapt_all(self, decisions: Sequence[Decision]) -> list[Verdict | RedisFailure]:
        calls = [ScriptCall(SCRIPTS["adapt"], keys_of(each.name), (each.encode(),)) for each in decisions]
        return self._write_and_settle([each.name for each in decisions], calls)

    def _write_and_settle(self, names: list[str], calls: list[ScriptCall]) -> list[Verdict | RedisFailure]:
        self._caller.run(calls)
        self.inspect_all(name for name, call in zip(names, calls, strict=True) if call.result == b"unsettled")
        return [_verdict(call.result) for call in calls]

    def names(self, namespace: str | None = None) -> list[str]:
        """Find pools, tombstones too, by scanning Redis."""
        pattern = keys_of(f"{check_namespace(namespace) if namespace else '*'}/*")[0].decode()
        keys = self._caller.scan(pattern)
        return sorted({key.decode(errors="replace").partition("{")[2].rpartition("}")[0] for key in keys})

    def claims(self, name: str) -> list[Claim]:
        """List the holders, oldest first, and then the waiters in order. A busy pool changes meanwhile."""
        found = {claim.id: claim for claim in map(Claim.decode, self._rows("list_tickets", name))}
        return sorted(found.values(), key=lambda claim: claim.place)

    def oldest_holders(self, name: str, count: int) -> list[Claim]:
        """The start of `claims`, in memory that does not grow with the pool."""
        holders = (Claim.decode(row) for row in self._rows("list_tickets", name) if row[1] == b"holding")
        oldest = heapq.nlargest(count, holders, key=lambda claim: claim.age)
        return list({claim.id: claim for claim in oldest}.values())

    def busiest_keys(self, name: str, count: int) -> list[KeyState]:
        """The keys that have the most slots and waiters together, the busiest first."""
        keys = {each.key: each for each in map(KeyState.decode, self._rows("list_keys", name))}
        return heapq.nsmallest(count, keys.values(), key=lambda each: (-each.in_use - each.queued, each.key))

    def revoke_all(self, permits: Iterable[tuple[str, str]]) -> list[int | RedisFailure]:
        """Free each (pool, claim id) and tell its holder. The result is 1 for one that was held, else 0."""
        calls = [ScriptCall(SCRIPTS["revoke"], keys_of(name), (claim_id,)) for name, claim_id in permits]
        self._caller.run(calls)
        return [call.result for call in calls]

    def reclaim(self, name: str, session: str) -> int:
        """Free all that a silent process has. Call it only with proof that the process has ended."""
        freed: int = self._run("reclaim", name, session)
        self.inspect(name)
        return freed

    def eviction_risk(self) -> str | None:
        """Say why Redis may evict pools, if it may. Their keys have no TTL, so `volatile-*` is safe."""
        for memory in self._caller.on_primaries(lambda connection: connection.info("memory")):
            policy = memory.get("maxmemory_policy", "")
            if policy.startswith("allkeys") and memory.get("maxmemory") != "0":
                return (
                    f"Redis may evict pools, because its maxmemory-policy is {policy}: set it to noeviction"
                )
        return None

    def memory(self) -> tuple[int, int]:
        """The bytes in use and `maxmemory` (0 for none), on the primary that is nearest to its limit."""
        found = self._caller.on_primaries(lambda connection: connection.info("memory"))
        sizes = [(int(each.get("used_memory", 0)), int(each.get("maxmemory", 0))) for each in found]
        return max(sizes, key=lambda size: (size[1] and size[0] / size[1], size[0]), default=(0, 0))

    def _inspect_once(self, names: Sequence[str]) -> dict[str, PoolState | RedisFailure | None]:
        known = [self._known_limits.get(name) for name in names]
        calls = [
            ScriptCall(
                SCRIPTS["inspect"], keys_of(name), (LISTED_PROCESSES, each.revision if each else ABSENT)
            )
            for name, each in zip(names, known, strict=True)
        ]
        self._caller.run(calls)
        states = {}
        for name, earlier, call in zip(names, known, calls, strict=True):
            state = states[name] = _state(name, call.result, earlier)
            if (
                isinstance(state, PoolState)
                and (per_key := state.status.limits.per_key)
                and per_key.overrides
            ):
                self._known_limits[name] = state.stored_limits
            elif earlier:
                self._known_limits.pop(name, None)
        return states

    def _rows(self, script_name: str, name: str) -> Iterator[Sequence[Any]]:
        cursor = b"0"
        while page := self._run(script_name, name, cursor):
            cursor, rows = page
            yield from rows
            if cursor == b"0":
                return

    def _run(self, script_name: str, name: str, argument: str | bytes) -> Any:
        call = ScriptCall(SCRIPTS[script_name], keys_of(name), (argument,))
        self._caller.run([call])
        if isinstance(call.result, RedisFailure):
            raise call.result
        return call.result


def _encode_origin(origin: Origin) -> str:
    stored = {"format": _FORMAT, **asdict(origin)}
    if not origin.override:
        del stored["override"], stored["until"]
    return json.dumps(stored)


def _expiry_arguments(expiry: Expiry | None) -> tuple[str | int, ...]:
    if expiry is None:
        return ()
    # A time from now, because Redis's clock may differ from this one.
    delay = max(round((expiry.at - time.time()) * 1000), 0)
    return delay, encode_limits(expiry.limits), _encode_origin(expiry.origin)


def _state(
    name: str, result: bytes | RedisFailure | None, earlier: StoredLimits | None
) -> PoolState | RedisFailure | None:
    if isinstance(result, RedisFailure) and _DAMAGE.match(str(result)):
        return UnreadablePool(str(result), misconfigured=True)
    if not isinstance(result, bytes):
        return result
    try:
        return PoolState.decode(name, result, earlier)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return UnreadablePool(
            f"the pool in Redis is damaged, so delete its keys: {error!r}", misconfigured=True
        )


def _verdict(result: bytes | RedisFailure) -> Verdict | RedisFailure:
    if isinstance(result, RedisFailure):
        return result
    return Verdict.WRITTEN if result == b"unsettled" else Verdict(result.decode())
