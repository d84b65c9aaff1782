"""One step of the controller: gather the sample, and hand the window to the part whose turn it is."""

from dataclasses import replace

from bulkheads_operator.decisions.adaptive import background, experiments, observing, overload, steering
from bulkheads_operator.decisions.adaptive.inputs import Sample, Settings
from bulkheads_operator.decisions.adaptive.state import Phase, State
from bulkheads_operator.decisions.adaptive.window import Window


def decide(state: State, sample: Sample, settings: Settings) -> State:
    """The state after this sample. Its limit lies between the floor and the ceiling."""
    # A limit that only the old ceiling kept down follows a higher one, unless that would let a crowd in.
    if state.wanted == state.ceiling < settings.ceiling and (state.limit == 0 or not sample.was_full):
        state = replace(state, wanted=settings.ceiling)
    state = replace(state, ceiling=settings.ceiling)
    if round(settings.bound(state.wanted)) != state.limit:
        return _follow_bounds(state, settings)
    after = _step(_in_mode(state, settings), sample, settings)
    return after if after.limit != state.limit else replace(after, reason=state.reason)


def _follow_bounds(state: State, settings: Settings) -> State:
    """The floor or the ceiling has moved the limit, which spoils any experiment."""
    wanted = state.before.wanted if state.before and state.phase is Phase.PROBING else state.wanted
    limit = round(settings.bound(wanted))
    if limit < state.limit:
        reason = f"The ceiling fell to {settings.ceiling}."
    elif limit > wanted + 0.5:
        reason = f"The floor rose to {settings.floor}."
    else:
        reason = f"The ceiling rose to {settings.ceiling}."
    moved = replace(state, limit=limit, wanted=wanted, reason=reason, window=Window())
    phase = state.phase if state.phase in (Phase.LEARNING, Phase.OBSERVING) else Phase.STEERING
    return moved.in_phase(phase).settling_for(state.baseline)


def _in_mode(state: State, settings: Settings) -> State:
    if settings.is_enforced == (state.phase is not Phase.OBSERVING):
        return state
    return state.in_phase(Phase.STEERING if settings.is_enforced else Phase.OBSERVING).with_new_window()


def _step(state: State, sample: Sample, settings: Settings) -> State:
    if state.settling > sample.seconds / 2:
        return replace(state, settling=max(state.settling - sample.seconds, 0.0))
    is_idle = not (sample.calls or sample.overloaded or sample.busy > 0)
    if is_idle or sample.seconds <= 0 or state.limit == 0:
        return state

    counted = background.count(state, sample, settings)
    if counted.limit != state.limit:
        return counted
    state = counted

    # A long window must not water down a sudden overload.
    latest = Window().plus(sample)
    window = latest if overload.is_reported(latest, state.background) else state.window.plus(sample)
    state = replace(state, window=window, settling=0.0)

    if not settings.is_enforced:
        return observing.estimate(state, sample.peak, settings)
    if overload.is_reported(window, state.background):
        if background.can_wait_for_count(state):
            return state.with_new_window()
        return overload.back_off(state, sample.peak, settings)
    if settings.tolerance is None:
        return steering.steer_without_latency(state, settings)
    if state.before and state.phase is Phase.PROBING:
        return experiments.judge_probe(state, state.before, settings)
    if state.before and state.phase is Phase.VERIFYING:
        return experiments.verify(state, state.before)
    return steering.steer(state, settings.tolerance, settings)
