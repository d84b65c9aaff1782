"""Judges what the witness saw. It knows nothing of Redis, and does no I/O.

A holder counts from the start of its body until it ends, dies, or may read `lost`. The holders that count at
one instant hold their slots together, so they all fitted when the last of them was granted. That grant came
after the latest of their calls, so they must fit the largest limit that may have been in force since then.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from heapq import heappop, heappush
from operator import attrgetter
from typing import NamedTuple

from tests.chaos import progress, rates
from tests.chaos.history import in_force

ANSWER_WITHIN = 2 + 2
"""The seconds that the product may take beyond a timeout or over a release, and some for a loaded machine."""
LONGEST_WAIT = 60
"""For a call with no timeout, which the workload never lets starve."""
REPORT_WITHIN = 3
"""The length of a recovery, and so the time in which a process that can reach Redis must have reported."""
RECONNECT_WITHIN = 3
"""The seconds that a process may take to notice that Redis and its network are healthy again."""

JUDGED = "seconds of progress judged"
JUDGED_UNDER_FAULT = "seconds of progress judged while a worker had a fault"


class Violation(NamedTuple):
    kind: str
    detail: str


class Overlap(NamedTuple):
    """An admission past a limit that the guarantees allow for: a holder could not report in a recovery."""

    fault_at: float
    at: float
    in_use: int
    cap: int


@dataclass
class Findings:
    violations: list[Violation] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    tallies: Counter = field(default_factory=Counter)


class _Excuse(NamedTuple):
    """Redis may not know of a worker's holders between `start` and `end`."""

    pid: int
    start: float
    called_by: float
    started_by: float
    end: float


def check(calls, history, now, steady_pools=()):
    """`now` is when the witness was read. `steady_pools` are the numbers of those that must stay full."""
    findings, ran, steady = Findings(), defaultdict(list), defaultdict(list)
    rejected = defaultdict(list)
    for call in calls:
        _check_answered(call, history, now, findings)
        if call.unavailable:
            _check_unavailable(call, history, findings)
        if call.pool in steady_pools:
            steady[call.pool].append(call)
        if call.rejected:
            rejected[call.pool].append(call)
        if call.started:
            ran[call.pool].append(call)
            findings.tallies["permits"] += 1
            findings.tallies["permits lost"] += call.sure_until < call.ended
        else:
            findings.tallies["calls refused or cancelled"] += 1
    excuses = list(_excuses(history))
    for pool, holders in ran.items():
        holders.sort(key=attrgetter("started"))
        _check_admissions(pool, holders, history, excuses, findings)
        for excess in rates.check_windows(holders, history.spans(pool), findings.tallies):
            findings.violations.append(Violation("over the rate", excess))
        for start in rates.check_pauses(holders, rejected[pool], history, findings.tallies):
            findings.violations.append(Violation("started in a pause", start))
    for pool, its_calls in steady.items():
        verdict = progress.judge(pool, its_calls, history, now)
        findings.violations += [Violation("idle slots", str(each)) for each in verdict.shortfalls]
        findings.tallies[JUDGED] += verdict.seconds
        findings.tallies[JUDGED_UNDER_FAULT] += verdict.seconds_under_fault
    return findings


def check_idle(name, in_use, queued, takeable, cap):
    """With every caller gone, a pool must be empty, and a newcomer must get exactly all its slots."""
    if in_use or queued or takeable < cap:
        detail = f"{name} is idle with {in_use} in use and {queued} queued; {takeable} of {cap} can be taken"
        yield Violation("missing permit", detail)
    if takeable > cap:
        yield Violation("over the cap", f"{name} is idle and gives {takeable} slots of {cap}")


def check_log(name, text):
    """Workers log every exception that is not a refusal, and the client logs its own, as errors."""
    for line in text.splitlines():
        if line.startswith(("ERROR", "Exception ")) or "dropped without being released" in line:
            yield Violation("error", f"{name}: {line}")


def _check_answered(call, history, now, findings):
    last_seen = call.returned or history.deaths.get(call.pid, now)
    waits = [("for its answer", call.called, call.started or last_seen, min(call.timeout, LONGEST_WAIT))]
    if call.ended:
        waits.append(("over its release", call.ended, last_seen, 0))
    for what, start, end, allowed in waits:
        excess = end - start - allowed - ANSWER_WITHIN
        if excess > 0 and excess > _seconds_stalled(call, start, end, history):
            findings.violations.append(Violation("stuck", f"{end - start:.1f} s {what}: {call}"))
    if not call.returned and call.pid not in history.deaths:
        findings.violations.append(Violation("stuck", f"it never returned: {call}"))


def _check_unavailable(call, history, findings):
    findings.tallies["calls that found the bulkhead unavailable"] += 1
    own = [spell for spell in (*history.network_faults, *history.strays) if spell.pid == call.pid]
    faults = (*own, *history.recoveries, *history.total_outages)
    healthy_since = max((fault.end for fault in faults if fault.start <= call.unavailable), default=-math.inf)
    # A caller that was stalled may only now hear of an error from before.
    stalled = _seconds_stalled(call, healthy_since, call.unavailable, history)
    if call.unavailable - healthy_since - stalled > RECONNECT_WITHIN:
        detail = f"its Redis and network had been healthy since {healthy_since:.3f}: {call}"
        findings.violations.append(Violation("unavailable without a fault", detail))


def _seconds_stalled(call, start, end, history):
    stalls = (*history.freezes, *history.blocked_loops) if call.in_task else history.freezes
    return sum(spell.overlap(start, end) for spell in stalls if spell.pid == call.pid)


def _excuses(history):
    for recovery in history.recoveries:
        # The end is seen a little late. A worker that missed under a second of it had time to report.
        window = recovery.end - REPORT_WITHIN - 0.5, recovery.end
        missed = defaultdict(list)
        for spell in (*history.freezes, *history.outages, *history.strays):
            if spell.overlap(*window):
                missed[spell.pid].append(spell)
        for pid, spells in missed.items():
            if sum(spell.overlap(*window) for spell in spells) >= 1:
                back = max(spell.end for spell in spells)
                # A frozen or cut-off worker may act late on an old grant. A stray hears of its grants at
                # once, so a body that it starts after the recovery was admitted by the old primary.
                only_strayed = all(spell in history.strays for spell in spells)
                started_by = recovery.end if only_strayed else math.inf
                yield _Excuse(pid, recovery.start, recovery.end, started_by, back + REPORT_WITHIN)


def _check_admissions(pool, calls, history, excuses, findings):
    spans = history.spans(pool)
    limits = {key: _Limit(key, spans, excuses, findings) for key in {0, *(call.key for call in calls)}}
    for call in calls:
        until = min(call.ended or math.inf, call.sure_until, history.deaths.get(call.pid, math.inf))
        if until > call.started:
            limits[0].admit(call, until)
            if call.key:
                limits[call.key].admit(call, until)


class _Limit:
    """The holders under a pool's cap or under one key's, given in the order in which they started."""

    def __init__(self, key, spans, excuses, findings):
        self._key, self._spans, self._excuses, self._findings = key, spans, excuses, findings
        self._name = "key cap" if key else "cap"
        self._holders = []
        self._in_use = self._next_span = self._newest_cap = 0

    def admit(self, call, until):
        holders, now = self._holders, call.started
        while holders and holders[0][0] <= now:
            self._in_use -= int(heappop(holders)[1].weight)
        heappush(holders, (until, call))
        self._in_use += int(call.weight)
        while self._next_span < len(self._spans) and self._spans[self._next_span][0].asked <= now:
            self._newest_cap = self._spans[self._next_span][0].cap_of(self._key)
            self._next_span += 1
        if self._in_use == self._newest_cap:
            self._findings.tallies[f"admissions that filled a {self._name}"] += 1
        elif self._in_use > self._newest_cap:
            self._judge([holder for _, holder in holders], call)

    def _judge(self, holders, call):
        latest_call = max(holder.called for holder in holders)
        cap = self._cap_between(latest_call, call.started)
        if self._in_use <= cap:
            return
        excused = {
            holder: excuse
            for excuse in self._excuses
            if excuse.start < call.started and latest_call < excuse.end
            for holder in holders
            if holder.pid == excuse.pid
            and holder.called < excuse.called_by
            and holder.started < excuse.started_by
        }
        known = [holder for holder in holders if holder not in excused]
        if not known or sum(holder.weight for holder in known) <= self._cap_between(
            max(holder.called for holder in known), call.started
        ):
            fault_at = max(excuse.start for excuse in excused.values())
            self._findings.overlaps.append(Overlap(fault_at, call.started, self._in_use, cap))
            return
        by_worker = Counter()
        for holder in holders:
            by_worker[int(holder.pid)] += int(holder.weight)
        oldest = min(holder.started for holder in holders)
        self._findings.violations.append(
            Violation(
                f"over the {self._name}",
                f"{self._in_use} of {cap}, by pid {dict(by_worker)}, the oldest since {oldest:.3f}: {call}",
            )
        )

    def _cap_between(self, start, end):
        return max(size.cap_of(self._key) for size in in_force(self._spans, start, end))
