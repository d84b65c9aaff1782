"""The adaptive controller, against backends that have no noise."""

import json
from dataclasses import replace
from statistics import median

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as some

from bulkheads_operator.decisions.adaptive import Phase, Sample, Settings, State, decide

DEFAULTS = Settings(floor=1, ceiling=400)
SUMS = ("seconds", "calls", "slots", "held", "squares", "overloaded", "busy")


def sample_of(limit, seconds=1.0, *, capacity=100, unloaded=0.1, callers=1000, refuses=False, stray=0.0):
    """Callers that call again at once. Past its capacity the backend queues them, or it refuses them."""
    running = min(limit, callers)
    served = (min(running, capacity) if refuses else running) * (1 - stray)
    latency = unloaded * max(1, served / capacity)
    calls = round(served * seconds / latency)
    return Sample(
        seconds=seconds,
        calls=calls,
        slots=calls,
        held=calls * latency,
        squares=calls * latency**2,
        overloaded=round((running - served) * seconds / latency),
        busy=served * seconds,
        was_full=callers > limit,
        peak=running,
    )


def joined(first, second):
    return replace(second, **{name: getattr(first, name) + getattr(second, name) for name in SUMS})


class Run:
    def __init__(self, limit=400, **settings):
        self.state, self.settings = State.starting_at(limit), replace(DEFAULTS, **settings)

    def step(self, sample):
        self.state = decide(self.state, sample, self.settings)
        return self.state

    def states(self, seconds, **backend):
        is_enforced = self.settings.is_enforced
        return [
            self.step(sample_of(self.state.limit if is_enforced else 10**6, **backend))
            for _ in range(seconds)
        ]

    def limits(self, seconds, **backend):
        return [state.limit for state in self.states(seconds, **backend)]

    def change(self, **settings):
        self.settings = replace(self.settings, **settings)
        return self.step(Sample(seconds=1, was_full=True))

    def until_probe(self):
        while self.state.phase is not Phase.PROBING:
            self.limits(1)


def settled(**backend):
    run = Run()
    run.limits(50, **backend)
    assert run.state.phase is Phase.STEERING
    return run


def about(limit):
    return pytest.approx(limit, rel=0.05)


@pytest.mark.parametrize("tolerance", [1.05, 1.25, 2, 3])
def test_the_limit_follows_the_capacity(tolerance):
    run = Run(tolerance=tolerance)
    for capacity in (100, 30, 100):
        assert median(run.limits(90, capacity=capacity)[40:]) == about(tolerance * capacity)


@pytest.mark.parametrize("capacity", [10, 30, 50, 60, 70, 80, 90])
def test_capacity_that_falls_at_any_moment_of_a_probe_is_not_taken_for_a_slower_backend(capacity):
    run = settled()
    history = run.states(40)
    probe = next(index for index, state in enumerate(history) if state.phase is Phase.PROBING)
    for run.state in history[probe - 3 : probe + 5]:
        start = run.state
        for tenths in range(10):
            run.state, limit = start, start.limit
            run.step(
                joined(sample_of(limit, tenths / 10), sample_of(limit, 1 - tenths / 10, capacity=capacity))
            )
            states = run.states(40, capacity=capacity)
            assert max(state.limit for state in states[12:]) <= 1.45 * capacity, (start.phase, tenths)
            assert max(state.baseline for state in states) <= 0.116, (start.phase, tenths)


@pytest.mark.parametrize("slowness", [1.2, 1.5, 2, 5])
@pytest.mark.parametrize("is_in_probe", [False, True])
def test_a_backend_that_is_simply_slower_gets_its_limit_back(slowness, is_in_probe):
    run = settled()
    if is_in_probe:
        run.until_probe()
    limits = run.limits(90, unloaded=0.1 * slowness)
    assert min(limits) >= 39
    assert median(limits[50:]) == about(125)
    assert median(run.limits(60)[20:]) == about(125)


def test_one_slow_second_cuts_nothing():
    run = settled()
    limit = run.state.limit
    assert run.limits(1, unloaded=0.3) + run.limits(2) == [limit] * 3


def test_a_limit_that_holds_nobody_back_neither_probes_nor_grows():
    run = Run(50)
    assert set(run.limits(400, callers=20) + run.limits(50, callers=20, unloaded=0.2)) == {50}


def test_callers_that_swamp_the_backend_without_filling_the_pool_are_found_out_if_they_can_wait():
    assert median(Run(queue=200).limits(60, callers=200, capacity=20)[30:]) == about(25)
    assert sum(limit < 200 for limit in Run(queue=200).limits(400, callers=200, capacity=300)) == 2
    assert set(Run(queue=0).limits(60, callers=200, capacity=300)) == {400}


def test_a_gross_slowdown_is_tested_even_if_nobody_was_held_back():
    queueing, slower = Run(), Run()
    for run in (queueing, slower):
        run.limits(10, callers=80)
    assert median(queueing.limits(40, callers=80, capacity=10)[15:]) == pytest.approx(12.5, abs=1)
    limits = slower.limits(40, callers=80, unloaded=0.5)
    assert limits[-1] == 400
    assert 1 <= sum(limit < 80 for limit in limits) <= 3


def test_a_trickle_of_calls_is_never_cut_for_its_latency():
    run = Run()
    run.limits(30, callers=2)
    assert set(run.limits(300, callers=2, unloaded=1)) == {400}


def test_an_idle_pool_changes_nothing():
    run = settled()
    state = run.state
    assert run.states(100, callers=0)[-1] == state


def test_the_limit_leaves_the_floor_when_the_backend_stays_slow():
    run = Run(20, floor=10)
    assert run.limits(40, capacity=2)[-1] <= 13
    assert median(run.limits(120, unloaded=0.8)[80:]) == about(125)


@pytest.mark.parametrize("tolerance", [1.25, None])
def test_reports_of_overload_keep_the_limit_just_under_the_capacity(tolerance):
    run = Run(tolerance=tolerance)
    for capacity in (100, 30, 100):
        assert 0.94 * capacity <= median(run.limits(60, capacity=capacity, refuses=True)[25:]) <= capacity


def test_a_tolerance_of_none_ignores_latency():
    run = Run(tolerance=None)
    assert set(run.limits(20) + run.limits(60, capacity=10)) == {400}


def test_overload_that_begins_late_in_a_sample_cuts_to_what_succeeded():
    state = Run(100).step(
        joined(sample_of(0, 0.8), sample_of(100, 0.2, capacity=12, callers=40, refuses=True))
    )
    assert state.limit == 12
    assert state.reason == "70% of calls reported overload."


@pytest.mark.parametrize("callers", [30, 1000])
def test_reports_that_a_lower_limit_does_not_cure_are_put_up_with(callers):
    limits = Run(80, ceiling=80).limits(100, stray=0.1, callers=callers)
    assert min(limits) >= 0.45 * min(callers, 80)
    assert median(limits[30:]) == 80


def test_a_backend_that_refuses_everything_gets_the_floor_until_it_recovers():
    run = Run(floor=3)
    assert run.limits(20, stray=1)[-5:] == [3] * 5
    assert run.limits(35)[-1] >= 80


def test_one_report_that_pauses_the_bulkhead_is_enough_for_a_cut():
    sample = replace(sample_of(100), overloaded=1)
    assert Run(100, tolerance=None).step(sample).limit >= 100
    assert Run(100, tolerance=None).step(replace(sample, was_paused=True)).limit < 100


@pytest.mark.parametrize("ceiling", [0, 1, 10])
def test_the_limit_returns_at_once_when_a_low_ceiling_is_lifted(ceiling):
    run = settled()
    limit = run.state.limit
    assert run.change(floor=min(1, ceiling), ceiling=ceiling).reason == f"The ceiling fell to {ceiling}."
    assert max(run.limits(100)) == ceiling
    assert run.change(floor=1, ceiling=400).limit == limit


def test_a_higher_ceiling_is_taken_at_once_unless_a_crowd_is_waiting():
    quiet, crowded = Run(20, ceiling=20), Run(20, ceiling=20)
    for run, callers in ((quiet, 5), (crowded, 1000)):
        run.limits(20, callers=callers)
        run.settings = DEFAULTS
    assert quiet.limits(1, callers=5) == [400]
    limits = crowded.limits(40)
    assert limits[0] <= 25
    assert max(limits) <= 150
    assert median(limits[20:]) == about(125)


def test_a_higher_floor_lifts_the_limit():
    state = settled().change(floor=200)
    assert (state.limit, state.reason) == (200, "The floor rose to 200.")


def test_a_restart_from_the_last_limit_runs_to_neither_bound():
    limits = Run(125).limits(100)
    assert 50 <= min(limits) <= max(limits) <= 135


def test_under_observe_the_limit_is_an_estimate_that_does_not_run_away():
    run = Run(is_enforced=False)
    assert set(run.limits(10, callers=50)) == {400}
    states = run.states(100, callers=300)
    assert {(state.limit, state.phase) for state in states} == {(125, Phase.OBSERVING)}
    assert run.limits(5, callers=300, capacity=40, refuses=True)[-1] == 40
    run.change(is_enforced=True)
    assert median(run.limits(60)[25:]) == about(125)


SAMPLES = some.builds(
    lambda backend, changes: replace(sample_of(**backend), **changes),
    some.fixed_dictionaries(
        {
            "limit": some.sampled_from([0, 1, 5, 400]),
            "seconds": some.sampled_from([0, 0.001, 1, 10]),
            "unloaded": some.sampled_from([1e-5, 0.01, 0.1, 100]),
            "stray": some.sampled_from([0, 0, 0.1, 1]),
        }
    ),
    some.fixed_dictionaries(
        {"was_full": some.booleans(), "was_paused": some.booleans()},
        optional={"busy": some.sampled_from([-50.0, 0.0]), "held": some.just(0.0), "peak": some.just(0)},
    ),
)
SETTINGS = some.builds(
    lambda bounds, *others: Settings(*bounds, *others),
    some.sampled_from([(0, 0), (1, 1), (1, 400), (1, 400), (50, 60)]),
    some.sampled_from([None, 1.01, 1.25, 10]),
    some.sampled_from([True, True, False]),
)


@examples(max_examples=100, derandomize=True, deadline=None, database=None)
@given(some.lists(some.tuples(SAMPLES, SETTINGS, some.integers(1, 8)), min_size=5, max_size=12))
def test_whatever_happens_the_state_is_in_bounds_can_be_stored_and_explains_only_moves(steps):
    state = State.starting_at(400)
    for sample, settings, repeats in steps:
        for _ in range(repeats):
            before, state = state, decide(state, sample, settings)
            assert settings.floor <= state.limit <= settings.ceiling
            assert state.limit != before.limit or state.reason == before.reason
            assert State.decode(state.encode()) == state


def altered(index, value):
    fields = json.loads(State.starting_at(5).encode())
    fields[index] = value
    return json.dumps(fields)


@pytest.mark.parametrize(
    "text",
    [
        *("", "null", "{}", "[1,5]", '"abcdefgh"'),
        pytest.param("[" * 100_000, id="deep"),
        *(altered(0, 2), altered(1, -1), altered(1, 1.5), altered(2, "Dozing"), altered(3, 7)),
        *(altered(4, "many"), altered(4, float("nan")), altered(-2, [1]), altered(-1, [1])),
    ],
)
def test_text_that_is_not_a_state_is_refused(text):
    with pytest.raises(ValueError, match="not the state of an adaptive limit"):
        State.decode(text)
