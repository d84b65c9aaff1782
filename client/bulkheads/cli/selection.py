"""Which pools a subcommand is about: those named, or all that can be read in one or every namespace."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import click

from bulkheads.cli.options import resolve_name, resolve_namespace, resolve_url
from bulkheads.cli.output import Failure, count, notice
from bulkheads.pool.admin import PoolAdmin
from bulkheads.pool.state import PoolState
from bulkheads.transport.failures import RedisFailure

# A scan visits every key in Redis, which may be shared with a large cache.
_SCAN_INTERVAL = 5.0


def open_admin(redis_url: str | None) -> PoolAdmin:
    return click.get_current_context().with_resource(PoolAdmin(resolve_url(redis_url)))


def raise_if_misconfigured(results: Iterable[object]) -> None:
    """A wrong password fails every pool alike, and is no problem of theirs."""
    first, *others = [*results] or [None]
    if not isinstance(first, RedisFailure) or not first.misconfigured or _is_forbidden(first):
        return
    if all(isinstance(each, RedisFailure) and str(each) == str(first) for each in others):
        raise first


@dataclass
class Survey:
    pools: list[PoolState] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def conclude(self) -> None:
        for text in self.notices:
            notice(text)
        if self.problems:
            raise Failure(*self.problems)


class Selection:
    def __init__(
        self, names: Sequence[str], *, all_namespaces: bool, namespace: str | None, redis_url: str | None
    ) -> None:
        if names and all_namespaces:
            raise click.UsageError("give either names or -A; a name may be `namespace/name`")
        self._named = list(dict.fromkeys(resolve_name(name, namespace) for name in names))
        self._namespace = None if all_namespaces or names else resolve_namespace(namespace)
        self._shows_namespaces = all_namespaces or any("/" in name for name in names)
        self._listed: list[str] = []
        self._listed_at = -math.inf
        self.admin = open_admin(redis_url)

    def __str__(self) -> str:
        return ", ".join(self._named) or (
            f"namespace {self._namespace}" if self._namespace else "all namespaces"
        )

    def label(self, name: str) -> str:
        """The name as another subcommand takes it, given the same -n."""
        return name if self._shows_namespaces else name.partition("/")[2]

    def survey(self) -> Survey:
        survey, forbidden = Survey(), 0
        failed: dict[str, list[str]] = {}
        pools = self.admin.inspect_all(self._named or self._list())
        raise_if_misconfigured(pools.values())
        for name, pool in pools.items():
            if isinstance(pool, RedisFailure):
                if _is_forbidden(pool) and not self._named:
                    forbidden += 1
                else:
                    failed.setdefault(str(pool), []).append(name)
            elif pool and (not pool.deleted or pool.status.in_use):
                survey.pools.append(pool)
            elif self._named:
                survey.problems.append(f"bulkhead {name} was not found in this Redis")
        for cause, names in failed.items():
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            survey.problems.append(f"{names[0]}{others}: {cause}")
        if forbidden:
            remarks = survey.notices if survey.pools else survey.problems
            remarks.append(f"left out {count(forbidden, 'bulkhead')} that this Redis user may not read")
        if not (survey.pools or survey.problems):
            where = f"namespace {self._namespace}; -A looks in all" if self._namespace else "this Redis"
            survey.notices.append(f"there are no bulkheads in {where}")
        return survey

    def _list(self) -> list[str]:
        if time.monotonic() >= self._listed_at + _SCAN_INTERVAL:
            try:
                self._listed = self.admin.names(self._namespace)
            except RedisFailure as failure:
                if _is_forbidden(failure) and "scan" in str(failure).lower():
                    raise Failure(
                        "this Redis user may not list bulkheads (it is refused SCAN), so give their names"
                    ) from None
                raise
            self._listed_at = time.monotonic()
        return self._listed


def _is_forbidden(failure: RedisFailure) -> bool:
    return "NOPERM" in str(failure)
