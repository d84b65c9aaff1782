"""The checks of rates and pauses. They do no I/O, and take one pool's bodies in the order of their starts.

The witness does not see a grant, but only that it came between the call and the start of its body. So a call
counts in a stretch of time only if both of those lie in it. That needs no allowance for delays or for faults.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from heapq import heappop, heappush
from operator import attrgetter

from tests.chaos.history import in_force

WINDOWS_JUDGED = "windows of a rate judged"
NEARLY_FULL = "windows of a rate that were at least 90% full"
PAUSES_JUDGED = "pauses judged"


def check_windows(calls, spans, tallies):
    """Describe each window, of the pool's rates or of a key's, in which too much started."""
    first_call = min(call.called for call in calls)
    spans = [(size, last) for size, last in spans if last >= first_call]
    for key in sorted({0, *(int(call.key) for call in calls)}):
        its_calls = [call for call in calls if call.key == key] if key else calls
        for name, per in sorted({(rate.name, rate.per) for size, _ in spans for rate in size.rates_of(key)}):
            for since, call, spent in _windows(its_calls, name, per):
                sizes = in_force(spans, since, call.started)
                limit = max(_limit_of(size.rates_of(key), name, per) for size in sizes)
                tallies[WINDOWS_JUDGED] += limit < math.inf
                tallies[NEARLY_FULL] += spent >= 0.9 * limit
                if spent > limit:
                    owner = f"key {key}" if key else "the pool"
                    yield f"{owner} spent {spent:.0f} of {limit} {name} in the {per:g} s up to {call}"


def _windows(calls, name, per):
    """For the period up to each start: its first call's time, its last call, and what was surely spent."""
    in_window, spent = [], 0
    for call in calls:
        cost = call.tokens if name == "tokens" else 1
        heappush(in_window, (call.called, cost))
        spent += cost
        while in_window and in_window[0][0] <= call.started - per:
            spent -= heappop(in_window)[1]
        if in_window:
            yield in_window[0][0], call, spent


def _limit_of(rates, name, per):
    return next((rate.limit for rate in rates if (rate.name, rate.per) == (name, per)), math.inf)


def check_pauses(calls, rejections, history, tallies):
    """Describe each call that came when a pause was surely in force, and started before that had ended."""
    starts = [call.started for call in calls]
    answered = defaultdict(list)
    for call in (*calls, *rejections):
        answered[call.pid].append(call)
    for pauser in filter(attrgetter("pause_taken"), calls):
        began, taken, longest = pauser.paused, pauser.pause_taken, pauser.paused + pauser.pause_length
        # If Redis forgets a pause, only its process can tell it again, and that may be dead or cut off.
        if any(each.start < longest and each.end > began for each in history.recoveries):
            continue
        sizes = in_force(history.spans(pauser.pool), began, longest)
        end = min(longest, began + min(size.max_pause for size in sizes))
        # Redis had the pause by the time that it answered any later call of the same process.
        later = (call for call in answered[pauser.pid] if call.called > taken)
        heard = min((call.started or call.rejected for call in later), default=math.inf)
        tallies[PAUSES_JUDGED] += heard < end
        for call in calls[bisect_left(starts, began) : bisect_left(starts, end)]:
            if pauser.pause_key in (0, call.key) and call.called > (
                taken if call.pid == pauser.pid else heard
            ):
                yield f"{end - call.started:.3f} s of the pause from {began:.3f} were left: {call}"
