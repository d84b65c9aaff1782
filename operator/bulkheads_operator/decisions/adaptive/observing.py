"""The limit under `mode: Observe`. Cuts have no effect there, so each estimate starts afresh from the use."""

from dataclasses import replace

from bulkheads_operator.decisions.adaptive import overload, steering
from bulkheads_operator.decisions.adaptive.inputs import Settings
from bulkheads_operator.decisions.adaptive.state import State
from bulkheads_operator.decisions.adaptive.window import PRECISE


def estimate(state: State, peak: int, settings: Settings) -> State:
    window = state.window
    if overload.is_reported(window, state.background):
        return state.moved_to(overload.successful_load(window, peak), settings, overload.reason_for(window))
    if state.error > PRECISE:
        return state
    state = steering.learn(replace(state, baseline=state.baseline or window.latency))
    if settings.tolerance and window.latency > settings.tolerance * state.baseline:
        wanted = window.use * settings.tolerance * state.baseline / window.latency
        return state.moved_to(wanted, settings, steering.reason_for_cut(state))
    return state.moved_to(settings.ceiling, settings, "The backend kept up with all calls.")
