"""The adaptive controller against noisy backends: short runs of the benchmark's simulation."""

from dataclasses import replace

import pytest

from benchmarks.adaptive.limiters import Adaptive
from benchmarks.adaptive.scenarios import SCENARIOS
from benchmarks.adaptive.scores import score
from benchmarks.adaptive.simulation import Simulation


def simulate(name, seed=1, **changes):
    scenario = replace(SCENARIOS[name], **changes)
    return score(Simulation(scenario, Adaptive(scenario), seed).run())


@pytest.mark.parametrize("name", ["probe", "thrashing"])
def test_the_limit_settles_soon_after_each_change_of_capacity(name):
    result = simulate(name, stage_seconds=70)
    assert result.goodput > 0.85
    assert result.mean < 1.35
    assert max(result.settling) < 20


def test_few_calls_get_a_429():
    result = simulate("429", stage_seconds=70)
    assert result.goodput > 0.85
    assert result.overloaded < 0.05


@pytest.mark.long
@pytest.mark.parametrize("name", SCENARIOS)
def test_every_scenario_keeps_most_of_its_goodput_at_a_moderate_latency(name):
    result = simulate(name)
    # With no knee to find, it only keeps the latency well below that at the ceiling: 4 to 13 times the least.
    is_gradual = SCENARIOS[name].has_gradual_knee
    assert result.goodput > (0.7 if is_gradual else 0.83)
    assert result.mean < (3 if is_gradual else 1.5)


@pytest.mark.parametrize("seed", [4, 9, 13])
def test_reports_that_come_at_any_load_do_not_drive_the_limit_down(seed):
    assert simulate("stray", seed, stages=SCENARIOS["stray"].stages[:1], stage_seconds=60).goodput > 0.9


@pytest.mark.parametrize("seed", [26, 29, 31])
def test_nor_do_they_where_few_calls_end_in_a_second(seed):
    assert simulate("few-stray", seed).goodput > 0.85


def test_the_baseline_is_not_learned_while_the_backends_queue_is_still_growing():
    assert simulate("step", 3, stages=SCENARIOS["step"].stages[:1], stage_seconds=70).mean < 1.4
