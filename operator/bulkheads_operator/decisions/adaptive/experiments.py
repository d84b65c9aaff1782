"""Telling a queue in the backend from a slow backend: lower the limit, and see if the latency follows.

A lower baseline is believed at once. A higher one would license a queue, so it is believed only if the
latency at the old limit is no worse after the experiment than before it.
"""

from dataclasses import replace
from math import log

from bulkheads_operator.decisions.adaptive.inputs import Settings
from bulkheads_operator.decisions.adaptive.state import Before, Phase, State
from bulkheads_operator.decisions.adaptive.window import PRECISE

# A probe aims at this share of the concurrency at which the backend begins to queue.
_PROBE_DEPTH = 0.875
_FURTHER_PROBE = 0.6
# Windows between probes: as a rule, after the baseline has changed, and while all is well at the ceiling.
_PROBE_INTERVAL = 30
_SHORT_INTERVAL = 4
_LONG_INTERVAL = 300
# A `response` above this means that there is still a queue.
_QUEUE_REMAINS = 0.75
# Latencies within this factor of each other count as the same.
_SAME = 1.1
# The backend changed meanwhile if the latency rose by these factors, at the old limit and at the low one.
_WORSE_AFTERWARDS = 1.2
_WORSE_MEANWHILE = 1.5


def response(state: State, before: Before) -> float:
    """1 if the latency fell in step with the limit, as that of a queue does, and 0 if it did not move."""
    if not 0 < state.limit < before.load:
        return 0.0
    return log(before.latency / state.window.latency) / log(before.load / state.limit)


def has_worsened(state: State, before: Before) -> bool:
    return state.window.latency > before.latency * _WORSE_MEANWHILE


def start_probe(state: State, settings: Settings) -> State:
    if state.limit <= settings.floor:
        # Nothing lower can be tried. With this baseline the limit rises, and the next probe has room.
        return _with_baseline(state, state.window.latency, settings).with_new_window()
    return _probe(state, _PROBE_DEPTH / (settings.tolerance or 1.25), settings)


def _probe(state: State, share: float, settings: Settings) -> State:
    probing = state.in_phase(Phase.PROBING, state.as_before())
    wanted = min(state.limit * share, state.limit - 1)
    reason = "Lowered for a moment, to measure the backend under less load."
    return probing.moved_to(wanted, settings, reason).settling_for(state.window.turnover)


def judge_probe(state: State, before: Before, settings: Settings) -> State:
    window = state.window
    if window.error(state.spread) > PRECISE:
        return state
    state = replace(state, background=min(state.background, window.overload_share))
    if has_worsened(state, before):
        return state.in_phase(Phase.SUSPECTING).with_new_window()
    if window.latency > state.baseline * _SAME:
        return propose_baseline(state, before, settings, "The probe has ended.")

    is_lower = window.latency * _SAME < state.baseline
    state = _with_baseline(state, window.latency, settings, limit_before=before.load)
    if is_lower and response(state, before) > _QUEUE_REMAINS:
        if state.limit > settings.floor and window.is_full:
            return _probe(state, _FURTHER_PROBE, settings)
        return state.in_phase(Phase.STEERING).with_new_window()
    return _restore(state, before, settings, "The probe has ended.").in_phase(Phase.STEERING)


def propose_baseline(state: State, before: Before, settings: Settings, reason: str) -> State:
    proposing = replace(state, candidate=state.window.latency).in_phase(Phase.VERIFYING, before)
    return _restore(proposing, before, settings, reason).settling_for(state.window.turnover)


def verify(state: State, before: Before, settings: Settings) -> State:
    window = state.window
    if window.error(state.spread) > PRECISE:
        return state
    if window.latency > before.latency * _WORSE_AFTERWARDS:
        return state.in_phase(Phase.SUSPECTING)
    state = _with_baseline(state, min(state.candidate, window.latency), settings)
    return state.in_phase(Phase.STEERING).with_new_window()


def _restore(state: State, before: Before, settings: Settings, reason: str) -> State:
    return replace(state, wanted=before.wanted).moved_to(before.wanted, settings, reason)


def _with_baseline(state: State, latency: float, settings: Settings, limit_before: float = 0) -> State:
    if not state.baseline / _SAME <= latency <= state.baseline * _SAME:
        return replace(state, baseline=latency, probe_in=_SHORT_INTERVAL)
    is_well = state.before and limit_before >= settings.ceiling and state.before.latency <= latency * _SAME
    interval = _LONG_INTERVAL if is_well else _PROBE_INTERVAL
    return replace(state, baseline=(state.baseline + latency) / 2, probe_in=interval)
