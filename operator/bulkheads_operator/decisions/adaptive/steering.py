"""Moving the limit toward the one at which the latency is `tolerance` times the baseline.

Once a backend queues, its latency is in proportion to the concurrency (Little's law). So the right limit is
the present one times the headroom, which is the target latency over the measured latency.
"""

from dataclasses import replace
from math import log, sqrt

from bulkheads_operator.decisions.adaptive import experiments, overload
from bulkheads_operator.decisions.adaptive.inputs import Settings
from bulkheads_operator.decisions.adaptive.state import Phase, Reading, State
from bulkheads_operator.decisions.adaptive.window import PRECISE, ROUGH

# Below this headroom a small step will not do.
_FAR_TOO_SLOW = 0.75
# A limit that holds nobody back is cut only below this headroom, and only if so many slots are in use, since
# the cut would begin to refuse calls.
_GROSSLY_SLOW = 0.4
_FEWEST_SLOTS = 4
# What a deep cut keeps at least, until a cut has been seen to help and after that.
_DEEPEST_TRIAL = 0.5
_DEEPEST_CUT = 0.3
# Latencies as multiples of the baseline: the backend has become faster, and it has no queue.
_OUTDATED = 0.85
_UNQUEUED = 1.1
# While each window is so much slower than the last, none of them is a baseline.
_STILL_RISING = 1.1
# A window without a queue brings the next probe only this much nearer.
_UNQUEUED_AGE = 0.1
_FEWEST_CALLS_TO_GROW = 10
_GROWTH_REASON = "Calls were held back while the backend kept up."


def steer(state: State, tolerance: float, settings: Settings) -> State:
    if not state.baseline:
        return _learn_baseline(state, tolerance, settings)
    headroom = tolerance * state.baseline / state.window.latency
    if not _is_known(state, headroom):
        return state

    is_queue_proven = False
    before = _start_of_cuts(state)
    if before and headroom < 1 and experiments.can_judge_cut(state, before):
        if experiments.cut_has_failed(state, before):
            return experiments.undo_cut(state, before, settings)
        is_queue_proven = experiments.cut_has_helped(state, before)
        state = state.in_phase(state.phase)

    state = overload.after_calm_window(learn(state))
    if not state.window.is_full:
        is_trickle = state.load < max(_FEWEST_SLOTS, 2 * settings.floor)
        if headroom > _GROSSLY_SLOW or is_trickle:
            return _calm(state).with_new_window()
    if headroom < _FAR_TOO_SLOW and state.limit > settings.floor:
        return _cut_deeply(
            state, max(headroom, _DEEPEST_CUT if is_queue_proven else _DEEPEST_TRIAL), settings
        )
    if _is_probe_due(state) and state.error <= PRECISE:
        return experiments.start_probe(_calm(state), tolerance, settings)
    return _take_small_step(state, headroom, settings)


def steer_without_latency(state: State, settings: Settings) -> State:
    window = state.window
    if window.calls < min(_FEWEST_CALLS_TO_GROW, state.limit) or window.seconds < window.latency:
        return state
    state = _calm(overload.after_calm_window(state))
    if not window.is_full:
        return state.with_new_window()
    return state.moved_to(settings.bound(state.wanted) * (1 + state.pace), settings, _GROWTH_REASON)


def learn(state: State) -> State:
    """Take from a finished window what it says about the backend."""
    window, is_precise = state.window, state.error <= PRECISE
    age = 1.0 if is_precise else (PRECISE / state.error) ** 2
    if window.latency < state.baseline * _UNQUEUED and state.probe_in > experiments.SHORT_INTERVAL:
        age *= _UNQUEUED_AGE
    spread = state.spread + 0.2 * (window.spread - state.spread)
    state = replace(state, spread=spread, probe_in=max(state.probe_in - age, 0.0))
    if is_precise and window.latency < state.baseline * _OUTDATED:
        return replace(state, baseline=(state.baseline + window.latency) / 2, probe_in=0.0)
    return state


def reason_for_cut(state: State) -> str:
    latency = state.window.latency
    return f"Calls took {latency * 1000:,.1f} ms, {latency / state.baseline:.2f} times the baseline."


def _learn_baseline(state: State, tolerance: float, settings: Settings) -> State:
    window = state.window
    if state.error > PRECISE:
        return state if state.before else state.in_phase(Phase.LEARNING)
    if not state.before or window.latency > state.before.latency * _STILL_RISING:
        # Calls may have only just begun to come, so that mainly the quick ones have ended.
        return replace(state, spread=window.spread).in_phase(Phase.LEARNING, state.reading).with_new_window()
    state = _calm(replace(state, baseline=window.latency, spread=window.spread))
    # A fixed number of callers can swamp a backend without filling the pool. If they can wait, probe once.
    if window.is_full or _FEWEST_SLOTS <= state.load <= settings.queue:
        return experiments.start_probe(state, tolerance, settings)
    return state.with_new_window()


def _is_known(state: State, headroom: float) -> bool:
    """Whether the window is precise, or so far from the target that a rough one will do."""
    if state.error > ROUGH:
        return False
    margin = 2 * state.error
    is_plainly_slow = log(headroom / _FAR_TOO_SLOW) < -margin
    is_plainly_fast = log(headroom) > margin and not _is_probe_due(state)
    return state.error <= PRECISE or is_plainly_slow or is_plainly_fast


def _is_probe_due(state: State) -> bool:
    return state.probe_in == 0


def _start_of_cuts(state: State) -> Reading | None:
    """Cuts in a row are judged together, against the reading from before the first."""
    return state.before if state.phase in (Phase.STEERING, Phase.CUTTING) else None


def _cut_deeply(state: State, share: float, settings: Settings) -> State:
    # The first slow window may be a hiccup, or may hold only the start of the trouble.
    if state.phase not in (Phase.SUSPECTING, Phase.CUTTING, Phase.BACKING_OFF):
        return state.in_phase(Phase.SUSPECTING).with_new_window()
    cutting = state.in_phase(Phase.CUTTING, _start_of_cuts(state) or state.reading)
    return cutting.moved_to(state.load * share, settings, reason_for_cut(state))


def _take_small_step(state: State, headroom: float, settings: Settings) -> State:
    # Half of the way, so that noise averages out, unless there is no queue.
    gain = 1.0 if headroom > 1 and state.window.latency < state.baseline * _UNQUEUED else 0.5
    # Where bodies fill only a part of the slots' time, one slot more or less changes the queue all the more.
    gain *= sqrt(min(state.window.use / state.limit, 1.0))
    wanted = settings.bound(state.wanted) * min(headroom**gain, 1 + state.pace)
    if headroom >= 1:
        return _calm(state).moved_to(wanted, settings, _GROWTH_REASON)
    cutting = state.in_phase(Phase.STEERING, _start_of_cuts(state) or state.reading)
    return cutting.moved_to(wanted, settings, reason_for_cut(state))


def _calm(state: State) -> State:
    return state.in_phase(Phase.BACKING_OFF if state.rest > 0 else Phase.STEERING)
