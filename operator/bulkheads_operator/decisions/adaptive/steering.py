"""Moving the limit toward the one at which the latency is `tolerance` times the baseline.

Once a backend queues, its latency is in proportion to the concurrency (Little's law). So the right limit is
the present one, times the target latency, over the measured latency.
"""

from dataclasses import replace
from math import log, sqrt

from bulkheads_operator.decisions.adaptive import experiments, overload
from bulkheads_operator.decisions.adaptive.inputs import Settings
from bulkheads_operator.decisions.adaptive.state import Before, Phase, State
from bulkheads_operator.decisions.adaptive.window import PRECISE, ROUGH

# These are values of the headroom, the target latency over the measured one. Below the first, a small step
# will not do. A limit that holds nobody back is cut only below the second, since a cut would refuse calls.
_FAR_TOO_SLOW = 0.75
_GROSSLY_SLOW = 0.4
_AMPLE = 1.15
_DEEPEST_CUT = 0.5
# Cuts are judged once they have brought the load down to this share, and have failed below this response.
_TELLING_CUT = 0.8
_NO_RESPONSE = 0.5
# A latency this far below the baseline shows that the backend has become faster.
_OUTDATED = 0.85
_FEWEST_CALLS_TO_GROW = 10


def steer(state: State, tolerance: float, settings: Settings) -> State:
    window = state.window
    error = window.error(state.spread)
    if not state.baseline:
        if error > PRECISE:
            return state.in_phase(Phase.LEARNING)
        state = replace(state, baseline=window.latency, spread=window.spread)
    headroom = tolerance * state.baseline / window.latency
    is_plain = error <= ROUGH and (log(headroom) > 2 * error or log(headroom / _FAR_TOO_SLOW) < -2 * error)
    if error > PRECISE and not is_plain:
        return state

    before = state.before if state.phase is Phase.CUTTING else None
    if before and headroom < 1 and (state.limit <= before.load * _TELLING_CUT):
        if experiments.response(state, before) < _NO_RESPONSE and not experiments.has_worsened(state, before):
            if error > PRECISE:
                return state
            reason = "A lower limit did not make calls faster."
            return experiments.propose_baseline(state, before, settings, reason)
        before = None

    state = overload.after_calm_window(learn(state, error))
    if not window.is_full and headroom > _GROSSLY_SLOW:
        return _calm(state).with_new_window()
    if headroom < _FAR_TOO_SLOW and state.limit > settings.floor:
        if state.phase not in (Phase.SUSPECTING, Phase.CUTTING):
            return state.in_phase(Phase.SUSPECTING).with_new_window()
        return _cut(state, state.load * max(headroom, _DEEPEST_CUT), None, settings)
    if state.probe_in == 0 and error <= PRECISE and state.rest == 0:
        return experiments.start_probe(_calm(state), settings)
    if headroom < 1:
        return _cut(state, _small_step(state, headroom, settings), before, settings)
    wanted = min(_small_step(state, headroom, settings), settings.bound(state.wanted) * (1 + state.pace))
    return _calm(state).moved_to(wanted, settings, "Calls were held back while the backend kept up.")


def steer_without_latency(state: State, settings: Settings) -> State:
    window = state.window
    if window.calls < min(_FEWEST_CALLS_TO_GROW, state.limit) or window.seconds < window.latency:
        return state
    state = _calm(overload.after_calm_window(state))
    if not window.is_full:
        return state.with_new_window()
    wanted = settings.bound(state.wanted) * (1 + state.pace)
    return state.moved_to(wanted, settings, "Calls were held back while the backend kept up.")


def learn(state: State, error: float) -> State:
    """Take from a finished window what it says about the backend."""
    window = state.window
    state = replace(state, spread=state.spread + 0.2 * (window.spread - state.spread))
    if error > PRECISE:
        return state
    if window.latency < state.baseline * _OUTDATED:
        return replace(state, baseline=(state.baseline + window.latency) / 2, probe_in=0)
    return replace(state, probe_in=max(state.probe_in - 1, 0))


def reason_for_cut(state: State) -> str:
    latency = state.window.latency
    return f"Calls took {latency * 1000:,.1f} ms, {latency / state.baseline:.2f} times the baseline."


def _small_step(state: State, headroom: float, settings: Settings) -> float:
    """Half of the way, so that noise averages out, unless there is clearly no queue."""
    gain = 1.0 if headroom > _AMPLE else 0.5
    # Where bodies fill only a part of the slots' time, one slot more or less changes the queue all the more.
    gain *= sqrt(min(state.window.use / state.limit, 1.0))
    return float(settings.bound(state.wanted) * headroom**gain)


def _cut(state: State, wanted: float, before: Before | None, settings: Settings) -> State:
    cutting = state.in_phase(Phase.CUTTING, before or state.as_before())
    return cutting.moved_to(wanted, settings, reason_for_cut(state))


def _calm(state: State) -> State:
    return state.in_phase(Phase.BACKING_OFF if state.rest > 0 else Phase.STEERING)
