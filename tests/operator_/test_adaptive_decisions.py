"""The adaptive controller, against backends that have no noise."""

import pytest

from bulkheads_operator.decisions.adaptive import Sample, Settings, State, decide

DEFAULTS = Settings(floor=1, ceiling=400)


def second_of(limit, *, capacity=100, unloaded=0.1, callers=1000):
    use = min(limit, callers)
    latency = unloaded * max(1, use / capacity)
    calls = round(use / latency)
    held = calls * latency
    return Sample(
        seconds=1,
        calls=calls,
        slots=calls,
        held=held,
        squares=held * latency,
        busy=use,
        was_full=callers > limit,
    )


def run(state, seconds, settings=DEFAULTS, **backend):
    """The state after each second."""
    states = []
    for _ in range(seconds):
        state = decide(state, second_of(state.limit, **backend), settings)
        states.append(state)
    return states


def test_the_limit_follows_the_capacity():
    state = State.starting_at(400)
    for capacity in (100, 30, 100):
        states = run(state, 60, capacity=capacity)
        assert sorted(each.limit for each in states[20:])[20] == pytest.approx(1.25 * capacity, rel=0.05)
        state = states[-1]


def test_every_state_survives_encoding():
    for state in run(State.starting_at(400), 60):
        assert State.decode(state.encode()) == state
