"""What to do when calls report that the backend is overloaded."""

from dataclasses import replace
from math import sqrt

from bulkheads_operator.decisions.adaptive.background import before_cut
from bulkheads_operator.decisions.adaptive.inputs import Settings
from bulkheads_operator.decisions.adaptive.state import Phase, State
from bulkheads_operator.decisions.adaptive.window import Window

_TOLERATED_SHARE = 0.02
_FEWEST_REPORTS = 3
_NO_BACKGROUND = 0.001
# What a cut keeps: of the concurrency that succeeded, when the last cut did not help, and at the very least.
_FIRST_CUT = 0.97
_FURTHER_CUT = 0.8
_DEEPEST_CUT = 0.25
# As a multiple of the time of a call that succeeds.
_LONGEST_TIMEOUT = 10
_REST_ROUNDS = 8.0
# After the rest, growth begins at the first pace and doubles in each round.
_FIRST_PACE = 0.01
_FULL_PACE = 0.25


def is_reported(window: Window, background: float) -> bool:
    """Whether there are more reports than chance would explain."""
    if window.pauses and window.overloaded and background < _NO_BACKGROUND:
        return True  # A pause stops the calls that would have reported too.
    expected = window.ended * (_TOLERATED_SHARE + background)
    return window.overloaded >= max(_FEWEST_REPORTS, expected + 2.5 * sqrt(expected))


def reason_for(window: Window) -> str:
    return f"{window.overload_share:.0%} of calls reported overload."


def successful_load(window: Window, concurrency: float) -> float:
    """How many calls at once the backend took. `concurrency` is how many it was given."""
    # The use alone is too low if calls came in bursts, or if slots spend long between one call and the next.
    return max(window.use, concurrency * (1 - window.overload_share))


def back_off(state: State, peak: int, settings: Settings) -> State:
    window = state.window
    concurrency = min(max(state.load, peak), state.limit)
    wanted = min(successful_load(window, concurrency) * _FIRST_CUT, concurrency - 1)
    if state.phase is Phase.BACKING_OFF and state.before:
        wanted = min(wanted, concurrency * _FURTHER_CUT)
    if window.pauses:
        # The pause has hidden how far the limit is over, so the last step of growth is taken back.
        wanted = min(wanted, concurrency / (1 + state.pace))
    wanted = max(wanted, concurrency * _DEEPEST_CUT)

    resting = replace(before_cut(state), rest=_REST_ROUNDS, pace=0.0).in_phase(
        Phase.BACKING_OFF, state.reading
    )
    return resting.moved_to(wanted, settings, reason_for(window)).settling_for(_time_to_fail(state))


def _time_to_fail(state: State) -> float:
    """Calls that time out go on reporting long after a cut. They held the slots that did no useful work."""
    window = state.window
    usual = max(window.turnover, state.baseline)
    wasted = (state.load * window.seconds - window.busy) / window.overloaded
    return usual if window.pauses else max(usual, min(wasted, _LONGEST_TIMEOUT * usual))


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
