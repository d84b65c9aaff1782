"""The arithmetic of waiting, and of staying away."""

import pytest

from bulkheads import BulkheadTimeoutError, LocalBulkhead
from bulkheads.integrations._jobs import schedule
from bulkheads.integrations._jobs.options import read_options
from bulkheads.waiting.jobs import Outlook
from tests.integrations.jobs.stand_in import Job


@pytest.mark.parametrize(
    ("outlook", "retry_after", "options", "least", "most"),
    [
        pytest.param(Outlook(), 0, {}, 0.25, 0.5, id="nothing is known"),
        pytest.param(Outlook(), 0, {"interval": 120}, 60, 120, id="a long interval"),
        pytest.param(Outlook(rounds=100, hold=0.2), 0, {}, 17, 20, id="a moving backlog"),
        pytest.param(Outlook(rounds=200, hold=0.2), 0, {}, 17, 20, id="in two equal stays"),
        pytest.param(Outlook(rounds=10**6, hold=9), 0, {"max_interval": 5}, 4.9, 5, id="capped"),
        pytest.param(Outlook(standstill=100), 0, {}, 5, 10, id="next, in a long standstill"),
        pytest.param(Outlook(hold=60), 0, {}, 3, 6, id="next, behind a long job"),
        pytest.param(Outlook(rounds=500, standstill=4), 0, {}, 2, 4, id="before any job has ended"),
        pytest.param(Outlook(rate_time=5, standstill=100), 8, {}, 12, 13, id="a rate says exactly"),
    ],
)
def test_how_long_a_job_stays_away_from_a_busy_bulkhead(outlook, retry_after, options, least, most):
    policy = read_options(LocalBulkhead(1), options)
    assert all(least <= schedule.time_away(policy, outlook, retry_after) <= most for _ in range(100))


@pytest.mark.parametrize(
    ("outlook", "retry_after", "patience", "is_near"),
    [
        (Outlook(hold=60), 0, 1, True),
        (Outlook(rounds=4, hold=0.2, is_behind_absent_jobs=True), 0, 1, True),
        (Outlook(rounds=40, hold=0.2, is_behind_absent_jobs=True), 0, 60, False),
        (Outlook(rounds=40, hold=0.2), 0, 60, True),
        (Outlook(rounds=2, standstill=5), 0, 1, False),
        (Outlook(), 5, 1, False),
    ],
)
def test_a_job_waits_in_its_worker_only_if_its_turn_is_near(outlook, retry_after, patience, is_near):
    assert schedule.is_near(outlook, retry_after, patience, lateness=0) == is_near


@pytest.mark.parametrize(("waited", "options", "longest"), [(20, {}, 20), (86400, {"max_interval": 5}, 5)])
def test_a_job_asks_a_closed_bulkhead_ever_less_often(waited, options, longest):
    delays = [Job(LocalBulkhead(0), waited=waited, **options).is_deferred() for _ in range(60)]
    assert longest / 2 <= min(delays) < 0.75 * longest < max(delays) <= 1.05 * longest


def test_a_job_comes_back_for_a_last_try_at_its_deadline():
    assert 0 < Job(LocalBulkhead(0), waited=100, deadline=110).is_deferred() <= 10


def test_the_deadline_names_the_refusal_that_ended_the_wait(pools):
    bulkhead = pools.create("reports", 1)
    pools.delete("reports")
    error = Job(bulkhead, waited=6, deadline=5).deliver().ends().error
    assert isinstance(error, BulkheadTimeoutError)
    assert "passed its deadline of 5 s" in error.__notes__[0]
    assert "was not found" in str(error.__cause__)
