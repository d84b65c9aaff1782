"""What to do when calls report that the backend is overloaded."""

from dataclasses import replace
from math import sqrt

from bulkheads_operator.decisions.adaptive.inputs import Settings
from bulkheads_operator.decisions.adaptive.state import Phase, State
from bulkheads_operator.decisions.adaptive.window import Window

_TOLERATED_SHARE = 0.02
_FEWEST_REPORTS = 3
# What a cut keeps: of the concurrency that succeeded, when the last cut did not help, and at the very least.
_FIRST_CUT = 0.97
_FURTHER_CUT = 0.8
_DEEPEST_CUT = 0.25
# Reports are not due to the load if their share has hardly fallen when the load has fallen this far.
_TELLING_CUT = 0.6
_HARDLY_FALLEN = 0.7
# A backend that fails more calls than this is given as little as possible, whatever the cause.
_MOST_BACKGROUND = 0.5
_REST_ROUNDS = 10.0
# After the rest, growth begins at the first pace and doubles in each round.
_FIRST_PACE = 0.01
_FULL_PACE = 0.25


def is_reported(window: Window, background: float) -> bool:
    """Whether there are more reports than chance would explain."""
    expected = window.ended * (_TOLERATED_SHARE + background)
    return window.overloaded >= max(_FEWEST_REPORTS, expected + 2.5 * sqrt(expected))


def reason_for(window: Window) -> str:
    return f"{window.overload_share:.0%} of calls reported overload."


def successful_load(state: State) -> float:
    # Slots also spend time on their way from one call to the next, so `use` alone can be far too low.
    return max(state.window.use, state.load * (1 - state.window.overload_share))


def back_off(state: State, settings: Settings) -> State:
    window, share = state.window, state.window.overload_share
    first = state.before if state.phase is Phase.BACKING_OFF else None
    is_telling = first and (state.load <= first.load * _TELLING_CUT or state.limit <= settings.floor)
    if first and is_telling and first.overload_share * _HARDLY_FALLEN <= share <= _MOST_BACKGROUND:
        state = replace(state, background=share, rest=0.0, pace=_FULL_PACE).in_phase(Phase.STEERING)
        return state.moved_to(first.wanted, settings, "A lower limit did not reduce the reports of overload.")

    wanted = min(successful_load(state) * _FIRST_CUT, state.load * _FURTHER_CUT if first else state.load - 1)
    wanted = max(wanted, state.load * _DEEPEST_CUT)
    before = first if first and not is_telling else state.as_before()
    resting = replace(state, rest=_REST_ROUNDS, pace=0.0).in_phase(Phase.BACKING_OFF, before)
    return resting.moved_to(wanted, settings, reason_for(window)).settling_for(_time_to_fail(state))


def _time_to_fail(state: State) -> float:
    """Calls that time out go on reporting long after a cut. They held the slots that did no useful work."""
    window = state.window
    usual = max(window.turnover, state.baseline)
    wasted = (state.load * window.seconds - window.busy) / window.overloaded
    return max(usual, min(wasted, 10 * usual))


def after_calm_window(state: State) -> State:
    """Count down the rest, then raise the pace. `state.pace` is the most that the limit may now grow by."""
    window = state.window
    share = min(window.overload_share, state.background)
    state = replace(state, background=state.background + 0.05 * (share - state.background))
    if state.rest > 0:
        return replace(state, rest=max(state.rest - window.rounds, 0.0))
    if not window.is_full:
        return state
    doubled = state.pace * 2 ** min(window.rounds, 2)
    return replace(state, pace=min(max(doubled, _FIRST_PACE), _FULL_PACE))
