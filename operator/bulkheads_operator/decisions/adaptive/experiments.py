"""Telling a queue in the backend from a slow backend: change the limit, and see if the latency follows.

A lower baseline is believed at once. A higher one would license a queue, and a backend that lost capacity
just as the limit fell looks like one that does not respond. So the limit first goes back up, and the higher
baseline is believed only if the latency does not follow it that way either.
"""

from dataclasses import replace
from math import log

from bulkheads_operator.decisions.adaptive.inputs import Settings
from bulkheads_operator.decisions.adaptive.state import Phase, Reading, State
from bulkheads_operator.decisions.adaptive.window import PRECISE, ROUGH

# A probe aims at this share of the concurrency at which the backend begins to queue.
_PROBE_DEPTH = 0.8
_FURTHER_PROBE = 0.6
# Windows between probes: as a rule, and while the baseline is in doubt.
_PROBE_INTERVAL = 30
SHORT_INTERVAL = 4
# Cuts are judged once they have brought the load down to this share.
_TELLING_CUT = 0.8
# Values of `_response`. A probe from the target latency to below the knee has about 0.5.
_NO_QUEUE = 0.55
_QUEUE_REMAINS = 0.75
# Latencies within this factor of each other count as the same.
_SAME = 1.1
# If the latency rises by this factor while the limit is lower, the backend has changed meanwhile.
_WORSENED = 1.5


def _response(high: Reading, low: Reading) -> float:
    """1 if the latency moves in step with the load, as that of a queue does, and 0 if it does not move."""
    return log(high.latency / low.latency) / log(high.load / low.load) if high.load > low.load else 0.0


def _has_worsened(before: Reading, now: Reading) -> bool:
    return now.latency > before.latency * _WORSENED


def can_judge_cut(state: State, before: Reading) -> bool:
    return state.limit <= before.load * _TELLING_CUT


def cut_has_helped(state: State, before: Reading) -> bool:
    return _response(before, state.reading) >= _NO_QUEUE


def cut_has_failed(state: State, before: Reading) -> bool:
    return not cut_has_helped(state, before) and not _has_worsened(before, state.reading)


def undo_cut(state: State, before: Reading, settings: Settings) -> State:
    """Go back to the limit from before a failed cut, unless the failure could still be noise."""
    noise = state.error / log(before.load / state.limit)
    if state.error > PRECISE and _response(before, state.reading) + 2 * noise > _NO_QUEUE:
        return state
    verifying = _restore(state, before, settings, "A lower limit did not make calls faster.")
    return verifying.in_phase(Phase.VERIFYING, state.reading)


def start_probe(state: State, tolerance: float, settings: Settings) -> State:
    if state.limit <= settings.floor:
        # Nothing lower can be tried. With this baseline the limit rises, and the next probe has room.
        return _with_baseline(state, state.window.latency).with_new_window()
    return _probe(state, _PROBE_DEPTH / tolerance, settings)


def _probe(state: State, share: float, settings: Settings) -> State:
    wanted = min(state.load * share, state.load - 1)
    probing = state.moved_to(
        wanted, settings, "Lowered for a moment, to measure the backend under less load."
    )
    return probing.in_phase(Phase.PROBING, state.reading).settling_for(state.window.turnover)


def judge_probe(state: State, before: Reading, settings: Settings) -> State:
    now = state.reading
    if state.error <= ROUGH and _has_worsened(before, now):
        return state.in_phase(Phase.SUSPECTING).with_new_window()
    if state.error > PRECISE:
        return state
    restored = _restore(state, before, settings, "The probe has ended.")
    if now.latency > state.baseline * _SAME:
        return restored.in_phase(Phase.VERIFYING, now)

    if _response(before, now) <= _QUEUE_REMAINS:
        return _with_baseline(restored, now.latency).in_phase(Phase.STEERING)
    if now.latency * _SAME >= state.baseline:
        # The latency followed the limit, but only down to the baseline. One of the two is chance.
        return replace(restored, probe_in=SHORT_INTERVAL).in_phase(Phase.STEERING)
    state = _with_baseline(state, now.latency)
    if state.limit > settings.floor and state.window.is_full:
        return _probe(state, _FURTHER_PROBE, settings)
    return state.in_phase(Phase.STEERING).with_new_window()


def verify(state: State, low: Reading) -> State:
    now = state.reading
    if state.error <= ROUGH and now.latency > low.latency * _WORSENED * now.load / low.load:
        return state.in_phase(Phase.SUSPECTING)
    if state.error > PRECISE:
        return state
    if _response(now, low) > _QUEUE_REMAINS:
        return state.in_phase(Phase.SUSPECTING)
    return _with_baseline(state, min(low.latency, now.latency)).in_phase(Phase.STEERING).with_new_window()


def _restore(state: State, before: Reading, settings: Settings, reason: str) -> State:
    restored = replace(state, wanted=before.wanted).moved_to(before.wanted, settings, reason)
    return restored.settling_for(state.window.turnover)


def _with_baseline(state: State, latency: float) -> State:
    if state.baseline / _SAME <= latency <= state.baseline * _SAME:
        return replace(state, baseline=(state.baseline + latency) / 2, probe_in=_PROBE_INTERVAL)
    return replace(state, baseline=latency, probe_in=SHORT_INTERVAL)
