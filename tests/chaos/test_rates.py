"""The witness notices a window that is too full and a start in a pause, and nothing that the rules allow."""

import math

import pytest

from bulkheads import Rate
from tests.chaos import checker, rates
from tests.chaos.history import History, Recovery, Size
from tests.chaos.witness import Call

THREE_IN_TEN = (Rate("requests", 3, 10),)
OVER, IN_A_PAUSE = ["over the rate"], ["started in a pause"]


def start(at, *, called=None, pid=1, key=0, **fields):
    return Call(pid, 0, key, 1, math.inf, called or at - 0.01, at, math.inf, at, at, **fields)


def size(asked=0, enforced=0, **limits):
    return Size(0, 100, 100, asked, enforced, **limits)


def judge(calls, *sizes, **history):
    return checker.check(calls, History(list(sizes or [size()]), **history), now=100)


def kinds(calls, *sizes, **history):
    return [violation.kind for violation in judge(calls, *sizes, **history).violations]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ((1, 2, 3, 11.1, 12.1, 13.1), []),
        ((1, 2, 3, 10.9), OVER),
        pytest.param((18, 19, 21, 22), OVER, id="across a round number of periods"),
    ],
)
def test_every_stretch_of_a_period_is_a_window(times, expected):
    assert kinds([start(at, pid=at) for at in times], size(rates=THREE_IN_TEN)) == expected


def test_full_windows_are_tallied():
    tallies = judge(map(start, (1, 2, 3)), size(rates=THREE_IN_TEN)).tallies
    assert (tallies[rates.WINDOWS_JUDGED], tallies[rates.NEARLY_FULL]) == (3, 1)


@pytest.mark.parametrize(("called", "expected"), [(1.9, []), (2.1, OVER)])
def test_a_body_that_began_late_may_have_been_granted_in_an_earlier_window(called, expected):
    calls = [start(9, called=called), *map(start, (10, 11, 12))]
    assert kinds(calls, size(rates=THREE_IN_TEN)) == expected


@pytest.mark.parametrize(("tokens", "expected"), [(40, []), (41, OVER)])
def test_costs_count_in_their_own_rate(tokens, expected):
    limits = size(rates=(*THREE_IN_TEN, Rate("tokens", 100, 5)))
    assert kinds([start(1, tokens=60), start(2, tokens=tokens)], limits) == expected


@pytest.mark.parametrize(
    ("keys", "expected"), [((1, 1), OVER), ((1, 3), []), ((0, 0), []), ((2, 2, 2), []), ((2, 2, 2, 2), OVER)]
)
def test_each_key_has_its_own_rates_or_those_of_its_override(keys, expected):
    limits = size(key_rates=(Rate("requests", 1, 10),), own_rates={2: THREE_IN_TEN})
    assert kinds([start(1 + at, key=key) for at, key in enumerate(keys)], limits) == expected


@pytest.mark.parametrize("before", [(), (Rate("requests", 4, 10),), (Rate("requests", 3, 1),)])
@pytest.mark.parametrize(("first", "expected"), [(11.9, []), (12.1, OVER)])
def test_an_edit_binds_the_windows_that_begin_after_it_is_enforced(before, first, expected):
    sizes = size(rates=before), size(asked=10, enforced=12, rates=THREE_IN_TEN)
    assert kinds(map(start, (first, 14, 16, 18)), *sizes) == expected


def test_a_loss_of_data_excuses_no_window():
    calls = map(start, (1, 2, 3, 9))
    assert kinds(calls, size(rates=THREE_IN_TEN), recoveries=[Recovery(4, 8)]) == OVER


def test_an_override_replaces_the_cap_of_its_key():
    limits = Size(0, 100, 1, 0, 0, own_caps={2: 2})
    overlapping = [start(1, key=key)._replace(ended=3, returned=3) for key in (1, 2, 2)]
    assert kinds(overlapping, limits) == []
    assert kinds([*overlapping, overlapping[-1]], limits) == ["over the key cap"]


def pause(key=0):
    """Process 1 pauses from 10 until 15, and by 11 Redis has surely heard of that."""
    return [
        start(9, key=key, pause_length=5, pause_key=key, paused=10, pause_taken=10.1),
        Call(1, 0, 0, 1, 0, called=10.5, returned=11, rejected=11),
    ]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        pytest.param(start(12, pid=2), IN_A_PAUSE, id="in another process"),
        pytest.param(start(10.3), IN_A_PAUSE, id="at once in the same process"),
        pytest.param(start(10.9, pid=2), [], id="before Redis had heard"),
        pytest.param(start(12, called=9), [], id="granted before it"),
        pytest.param(start(15.1, called=12), [], id="after it"),
    ],
)
def test_nothing_may_start_in_a_pause(call, expected):
    assert kinds([*pause(), call]) == expected


@pytest.mark.parametrize(("key", "expected"), [(1, IN_A_PAUSE), (2, []), (0, [])])
def test_a_pause_of_a_key_binds_only_that_key(key, expected):
    assert kinds([*pause(key=1), start(12, pid=2, key=key)]) == expected


def test_max_pause_or_a_loss_of_data_may_end_a_pause_early():
    calls = [*pause(), start(13, pid=2)]
    assert kinds(calls, size(max_pause=2)) == []
    assert kinds(calls, size(max_pause=4)) == IN_A_PAUSE
    assert kinds(calls, recoveries=[Recovery(11, 12)]) == []
