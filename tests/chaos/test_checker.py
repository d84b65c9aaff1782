"""The checker notices each kind of violation, and allows no more than the guarantees do."""

import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos import checker, witness
from tests.chaos.history import History, Recovery, Size, Spell
from tests.chaos.witness import Call

FOR_EVER = 1e9


def body(started, ended, *, pid=1, called=None, key=0, weight=1, sure_until=FOR_EVER):
    return Call(pid, 0, key, weight, math.inf, called or started - 0.01, started, sure_until, ended, ended)


def judge(*calls, cap=1, key_cap=math.inf, resizes=(), **history):
    sizes = [Size(0, cap, key_cap, 0, 0), *resizes]
    return checker.check(calls, History(sizes, **history), now=100)


def kinds(findings):
    return [violation.kind for violation in findings.violations]


def test_bodies_that_fit_pass():
    findings = judge(body(1, 3), body(2, 4), body(3, 5), cap=2)
    assert (kinds(findings), findings.overlaps) == ([], [])
    assert (findings.tallies["permits"], findings.tallies["admissions that filled a cap"]) == (3, 2)


def test_one_body_too_many_is_noticed_however_brief():
    assert kinds(judge(body(1, 3), body(2, 2.000001, pid=2))) == ["over the cap"]


def test_weights_count():
    assert kinds(judge(body(1, 3, weight=2), body(2, 4, weight=2), cap=3)) == ["over the cap"]


@pytest.mark.parametrize(("keys", "expected"), [((1, 1), ["over the key cap"]), ((1, 2), []), ((0, 0), [])])
def test_each_key_has_its_own_cap(keys, expected):
    assert kinds(judge(*(body(1, 3, key=key) for key in keys), cap=5, key_cap=1)) == expected


@pytest.mark.parametrize(
    ("called", "started", "expected"),
    [(11, 11.5, []), (11.9, 15, []), (12.1, 15, ["over the cap"])],
    ids=["before it is enforced", "called before", "called after"],
)
def test_a_shrink_binds_calls_that_come_after_it_is_enforced(called, started, expected):
    shrink = Size(0, 1, math.inf, asked=10, enforced=12)
    assert kinds(judge(body(1, 20), body(started, 20, called=called), cap=2, resizes=[shrink])) == expected


def test_an_early_call_does_not_excuse_a_later_one_that_ran_beside_it():
    shrink = Size(0, 1, math.inf, asked=10, enforced=12)
    calls = body(14, 20, called=13), body(15, 20, called=5)
    assert kinds(judge(*calls, cap=2, resizes=[shrink])) == ["over the cap"]


@pytest.mark.parametrize(("started", "expected"), [(9, ["over the cap"]), (10.1, [])])
def test_growth_counts_only_once_it_is_asked_for(started, expected):
    growth = Size(0, 2, math.inf, asked=10, enforced=12)
    assert kinds(judge(body(1, 20), body(started, 20), resizes=[growth])) == expected


@pytest.mark.parametrize(("started", "expected"), [(4.9, ["over the cap"]), (5.1, [])])
def test_a_holder_counts_until_it_may_read_lost_or_dies(started, expected):
    assert kinds(judge(body(1, 20, sure_until=5), body(started, 9, pid=2))) == expected
    assert kinds(judge(body(1, 0), body(started, 9, pid=2), deaths={1: 5})) == expected


@pytest.mark.parametrize("cause", ["freezes", "outages", "strays"])
def test_a_holder_that_could_not_report_is_tallied_apart(cause):
    history = {"recoveries": [Recovery(5, 9)], cause: [Spell(1, 4, 10)]}
    findings = judge(body(1, 20), body(9, 12, pid=2), **history)
    assert (kinds(findings), findings.overlaps) == ([], [checker.Overlap(5, 9, 2, 1)])


@pytest.mark.parametrize(
    ("calls", "freeze"),
    [
        pytest.param([body(1, 20), body(9, 12, pid=2)], Spell(3, 4, 10), id="another worker was frozen"),
        pytest.param([body(1, 20), body(9, 12, pid=2)], Spell(1, 7, 7.5), id="it had time to report"),
        pytest.param([body(1, 20), body(9.5, 12, pid=2)], Spell(1, 9.2, 15), id="it froze afterwards"),
        pytest.param([body(1, 20), body(4.5, 12, pid=2)], Spell(1, 4, 10), id="before Redis forgot"),
        pytest.param([body(1, 20), body(14, 15, pid=2)], Spell(1, 4, 10), id="long after it came back"),
        pytest.param([body(11, 20), body(11.5, 15, pid=2)], Spell(1, 4, 10), id="a permit taken since"),
        pytest.param(
            [body(1, 20), body(9, 12, pid=2), body(9.1, 12, pid=2)], Spell(1, 4, 10), id="the rest do not fit"
        ),
    ],
)
def test_a_recovery_excuses_nothing_else(calls, freeze):
    assert kinds(judge(*calls, recoveries=[Recovery(5, 9)], freezes=[freeze])) == ["over the cap"]


@pytest.mark.parametrize("called", [8, 9.5], ids=["it waited from before", "it called afterwards"])
def test_an_admission_by_an_old_primary_after_the_recovery_is_a_violation(called):
    history = {"recoveries": [Recovery(5, 9)], "strays": [Spell(1, 4, 15)]}
    findings = judge(body(9.2, 12, pid=2), body(10, 12, called=called), **history)
    assert (kinds(findings), findings.overlaps) == (["over the cap"], [])


def test_a_blocked_loop_is_no_excuse_for_not_reporting():
    history = {"recoveries": [Recovery(5, 9)], "blocked_loops": [Spell(1, 4, 10)]}
    assert kinds(judge(body(1, 20), body(9, 12, pid=2), **history)) == ["over the cap"]


def unavailable_at(time):
    return Call(1, 0, 0, 1, math.inf, called=time - 1, returned=time, unavailable=time)


@pytest.mark.parametrize(
    "history",
    [
        pytest.param({"network_faults": [Spell(1, 15, 25)]}, id="its network is bad"),
        pytest.param({"network_faults": [Spell(1, 10, 18)]}, id="its network was bad just now"),
        pytest.param({"strays": [Spell(1, 10, 18)]}, id="it could not reach Sentinel"),
        pytest.param({"recoveries": [Recovery(10, 18)]}, id="Redis failed"),
        pytest.param({"total_outages": [Recovery(10, 18)]}, id="nobody could reach Redis"),
        pytest.param(
            {"network_faults": [Spell(1, 5, 12)], "freezes": [Spell(1, 12, 19)]},
            id="it has been frozen since",
        ),
    ],
)
def test_a_fault_explains_an_unavailable_bulkhead(history):
    assert kinds(judge(unavailable_at(20), **history)) == []


@pytest.mark.parametrize(
    "history",
    [
        pytest.param({}, id="no fault"),
        pytest.param({"network_faults": [Spell(2, 15, 25)]}, id="another worker's network"),
        pytest.param({"network_faults": [Spell(1, 10, 16)]}, id="its network has long been mended"),
        pytest.param({"recoveries": [Recovery(10, 16)]}, id="Redis has long been back"),
        pytest.param({"recoveries": [Recovery(21, 25)]}, id="Redis failed later"),
        pytest.param({"freezes": [Spell(1, 12, 19.9)]}, id="it was only frozen"),
    ],
)
def test_a_healthy_redis_must_not_be_called_unavailable(history):
    assert kinds(judge(unavailable_at(20), **history)) == ["unavailable without a fault"]


@pytest.mark.parametrize(("in_task", "expected"), [(True, []), (False, ["stuck"])])
def test_a_blocked_loop_may_hold_up_its_tasks_but_not_threads(in_task, expected):
    late = Call(1, 0, 0, 1, timeout=1, called=1, returned=9, in_task=in_task)
    assert kinds(judge(late, blocked_loops=[Spell(1, 1.5, 8)])) == expected


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(Call(1, 0, 0, 1, math.inf, called=99), id="never answered"),
        pytest.param(Call(1, 0, 0, 1, timeout=1, called=1, returned=9), id="refused late"),
        pytest.param(body(9, 10, called=1)._replace(timeout=1), id="ran long after its timeout"),
        pytest.param(body(1, 2)._replace(returned=9), id="slow release"),
        pytest.param(Call(2, 0, 0, 1, math.inf, called=1), id="waited until it was killed"),
    ],
)
def test_a_stuck_caller_is_noticed(call):
    assert kinds(judge(call, deaths={2: 90})) == ["stuck"]


def test_a_caller_is_not_stuck_for_being_frozen_or_killed():
    late, killed = Call(1, 0, 0, 1, timeout=1, called=1, returned=9), Call(2, 0, 0, 1, timeout=1, called=1)
    assert kinds(judge(late, killed, freezes=[Spell(1, 1.5, 8)], deaths={2: 1.5})) == []


@pytest.mark.parametrize(
    ("in_use", "queued", "takeable", "expected"),
    [
        (0, 0, 4, []),
        (1, 0, 4, ["missing permit"]),
        (0, 1, 4, ["missing permit"]),
        (0, 0, 3, ["missing permit"]),
        (0, 0, 5, ["over the cap"]),
    ],
)
def test_an_idle_pool_must_have_exactly_its_slots(in_use, queued, takeable, expected):
    assert [each.kind for each in checker.check_idle("pool", in_use, queued, takeable, 4)] == expected


def test_a_raw_exception_in_a_log_is_noticed():
    log = "WARNING 1.0 7 Redis is down\nERROR 2.0 7 a raw exception reached a caller\nException in thread T"
    assert [each.kind for each in checker.check_log("worker", log)] == ["error", "error"]


def test_the_witness_survives_a_kill(tmp_path):
    program = """if True:
        import os, pathlib, sys
        from tests.chaos.witness import CALLED, Witness
        witness = Witness(pathlib.Path(sys.argv[1]))
        for number in range(2500):
            witness.record(7, 0, 2, 3, 0.5)[CALLED] = number
        os.kill(os.getpid(), 9)
    """
    child = subprocess.run([sys.executable, "-c", program, tmp_path / "w"], cwd=Path(__file__).parents[2])
    assert child.returncode == -signal.SIGKILL
    assert list(witness.read(tmp_path / "w")) == [Call(7, 0, 2, 3, 0.5, number) for number in range(1, 2500)]
