"""Telling reports that the load causes from those that come at any load.

Cuts cannot cure the second kind, and would go on down to the floor. So once they have brought the load well
below where the reports began, every call is counted, in calm windows too, until the share is known.
"""

from dataclasses import replace
from math import sqrt

from bulkheads_operator.decisions.adaptive.inputs import Sample, Settings
from bulkheads_operator.decisions.adaptive.state import Phase, State, Trial
from bulkheads_operator.decisions.adaptive.window import Window

# The count begins at this share of the first load, and ends when the first share would have given so many.
_TELLING_CUT = 0.6
_TELLING_REPORTS = 15
_FEWEST_CALLS = 100
_DEVIATIONS = 1.5
# Multiples of the first share: the cuts have not helped, and this is new trouble.
_HARDLY_FALLEN = 0.5
_NEW_TROUBLE = 3
# A backend that fails more calls than this is given as little as possible, whatever the cause.
_MOST_BACKGROUND = 0.5


def before_cut(state: State) -> State:
    """Note where the reports began, unless these only continue earlier ones."""
    trial, share = state.trial, _least_share(state.window)
    if trial is None or share > trial.share * _NEW_TROUBLE or state.load > trial.load:
        return replace(state, trial=Trial(state.wanted, state.load, share))
    if not state.window.is_full:
        # The cuts so far have held nobody back, so they prove nothing.
        return replace(state, trial=Trial(trial.wanted, state.load, share))
    return state


def can_wait_for_count(state: State) -> bool:
    """Whether the window's reports are like those that are being counted, so that a cut would be early."""
    trial = state.trial
    if not (trial and trial.ended) or state.window.pauses:
        return False
    return _least_share(state.window) <= min(trial.share * _NEW_TROUBLE, _MOST_BACKGROUND)


def _least_share(window: Window) -> float:
    """A window leads to a cut because it has many reports, so its own share is on the high side."""
    return max(window.overloaded - _DEVIATIONS * sqrt(window.overloaded), 0) / window.ended


def count(state: State, sample: Sample, settings: Settings) -> State:
    """If the cuts prove to have been useless, this takes them back."""
    trial = state.trial
    if not (trial and sample.was_full and state.limit <= max(trial.load * _TELLING_CUT, settings.floor)):
        return state
    ended, reports = trial.ended + sample.calls + sample.overloaded, trial.reports + sample.overloaded
    if ended < _FEWEST_CALLS or ended * trial.share < _TELLING_REPORTS:
        return replace(state, trial=replace(trial, ended=ended, reports=reports))
    share = reports / ended
    if not trial.share * _HARDLY_FALLEN <= share <= _MOST_BACKGROUND:
        return replace(state, trial=None)
    state = replace(state, trial=None, background=share, rest=0.0, wanted=trial.wanted)
    reason = "A lower limit did not reduce the reports of overload."
    return state.in_phase(Phase.STEERING).moved_to(trial.wanted, settings, reason)
