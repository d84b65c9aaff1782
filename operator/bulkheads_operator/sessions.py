"""The sessions that may be of dead processes, and how one is ended. A session is one process in one pool."""

from dataclasses import dataclass

from bulkheads.pool.admin import PoolAdmin
from bulkheads.pool.identity import Identity
from bulkheads.pool.state import LISTED_PROCESSES, PoolState
from bulkheads_operator.telemetry import log

# Sessions that have nothing left are not listed, so a list that was cut may be shorter than its bound.
_MANY_SILENT = LISTED_PROCESSES // 2


@dataclass(frozen=True, slots=True)
class Session:
    pool_name: str
    id: str
    identity: Identity


def possibly_dead(pools: PoolAdmin, name: str, pool: PoolState) -> list[Session]:
    """The silent sessions. If there are too many to list, all sessions. Raises RedisFailure."""
    identities = {process.session: process.identity for process in pool.processes if process.silent}
    if len(identities) >= _MANY_SILENT:
        identities |= {claim.session: claim.identity for claim in pools.claims(name)}
    return [Session(name, session_id, identity) for session_id, identity in identities.items()]


def reclaim(pools: PoolAdmin, session: Session, proof: str) -> None:
    """Free all that the session has. Redis does so only if it is silent. Raises RedisFailure."""
    if slots := pools.reclaim(session.pool_name, session.id):
        context = {"bulkhead": session.pool_name}
        log.info("%s: freed %d slots, because %s", session.pool_name, slots, proof, extra=context)
