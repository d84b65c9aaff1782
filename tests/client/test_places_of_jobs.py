"""A job keeps the place of its first arrival, and learns when its turn will come."""

import time

import pytest

from bulkheads import Bulkhead, BulkheadTimeoutError, Client, PerKey, Rate, Reason, telemetry
from tests.integrations.jobs.stand_in import Job
from tests.support.pools import Pools
from tests.support.waiting import wait_until

PATIENT = {"timeout": 60}
FAR_SIGHTED = {"max_interval": 900}


def deferred_jobs(bulkhead, count, **options):
    jobs = [Job(bulkhead, number, **options) for number in range(count)]
    for job in jobs:
        job.is_deferred()
    return jobs


def teach_hold(kind, holder, seconds, **options):
    """One job of the backlog runs in the holder's slot. Returns the next holder, and the most it took."""
    job = Job(kind.bulkhead, **PATIENT, **options)
    use, began = kind.use(), time.monotonic()
    job.deliver()
    kind.settles_at(use[0], 1)
    holder.finish()
    job.runs()
    time.sleep(seconds)
    job.finish()
    return kind.run(**options), time.monotonic() - began + 0.01


def test_a_job_returns_ahead_of_the_callers_that_came_after_it(kind):
    bulkhead = kind.create(1, 2)
    holder, before = kind.run(), kind.queue()
    (job,) = deferred_jobs(bulkhead, 1, **PATIENT)
    after = kind.queue()
    job.deliver()
    kind.settles_at(1, 3)
    holder.finish()
    before.runs().finish()
    job.runs()
    assert after.permit is None
    job.finish()
    after.runs()


def test_jobs_that_return_in_any_order_start_in_the_order_of_their_first_arrivals(kind):
    bulkhead = kind.create(2)
    holder = kind.run(weight=2)
    first, second = deferred_jobs(bulkhead, 2, **PATIENT)
    second.deliver()
    kind.settles_at(2, 1)
    first.deliver()
    kind.settles_at(2, 2)
    kind.resize(max_parallelization=1)
    holder.finish()
    first.runs().finish()
    second.runs().finish()


def test_a_higher_priority_goes_before_an_earlier_job(kind):
    bulkhead = kind.create(1, 1)
    holder = kind.run()
    (job,) = deferred_jobs(bulkhead, 1, **PATIENT, priority=-1)
    job.deliver()
    kind.settles_at(1, 1)
    caller = kind.queue()
    holder.finish()
    caller.runs().finish()
    job.runs().finish()


@pytest.mark.parametrize("limits", [{"queue": 1}, {"queue": 9, "per_key": PerKey(max_queueing=1)}])
def test_a_waiting_job_takes_no_callers_room_and_gives_none(kind, limits):
    bulkhead = kind.create(1, **limits)
    holder = kind.run()
    job = Job(bulkhead, **PATIENT, key="a", priority=-5).deliver()
    kind.settles_at(1, 1)
    caller = kind.queue(key="a")
    assert kind.refusal(key="a").reason in (Reason.FULL, Reason.KEY_FULL)
    urgent = kind.call(key="a", priority=1)
    assert caller.is_refused().reason is Reason.DISPLACED
    holder.finish()
    urgent.runs().finish()
    job.runs().finish()


def test_a_queue_of_zero_lets_no_caller_wait_in_a_jobs_stead(kind):
    bulkhead = kind.create(1, 0)
    holder, job = kind.run(), Job(bulkhead, **PATIENT).deliver()
    kind.settles_at(1, 1)
    assert kind.refusal(priority=1).reason is Reason.FULL
    holder.finish()
    job.runs().finish()


def test_no_slot_is_kept_for_a_job_that_is_away(kind):
    bulkhead = kind.create(1)
    holder = kind.run()
    deferred_jobs(bulkhead, 2)
    holder.finish()
    kind.run().finish()
    Job(bulkhead).deliver().runs().finish()


def test_both_copies_of_a_deferred_job_wait_and_run(kind):
    bulkhead = kind.create(1)
    holder, (job,), copy = kind.run(), deferred_jobs(bulkhead, 1, **PATIENT), Job(bulkhead, **PATIENT)
    copy.notes = job.notes
    job.deliver(), copy.deliver()
    kind.settles_at(1, 2)
    kind.resize(max_parallelization=2)
    holder.finish()
    job.runs(), copy.runs()
    job.finish(), copy.finish()


def test_a_job_that_lay_long_in_a_busy_queue_still_waits_once_callers_have_passed_it(kind):
    bulkhead = kind.create(1, 1)
    holder, caller = kind.run(), kind.queue()
    (job,) = deferred_jobs(bulkhead, 1, **PATIENT)
    job.notes.pop("bulkheads_was_next")
    holder.finish()
    caller.runs()
    job.deliver(lain=1000)
    kind.settles_at(1, 1)
    caller.finish()
    job.runs().finish()


def test_deferred_jobs_are_counted_apart_from_rejections(kind):
    rejections, outcomes = [], []
    bulkhead = kind.create(1, on_rejected=rejections.append)
    holder, began = kind.run(), time.monotonic()
    hook = telemetry.add_hook(lambda outcome: outcome.bulkhead == bulkhead.name and outcomes.append(outcome))
    try:
        first, second = deferred_jobs(bulkhead, 2, timeout=0.05)
        time.sleep(0.1)
        first.deliver().ends()  # It waits, and times out.
    finally:
        telemetry.remove_hook(hook)
    status = wait_until(lambda: (status := bulkhead.status()).deferred == 2 and status)
    assert 0.1 < status.oldest_deferred_age < time.monotonic() - began + 0.01
    assert (status.queued, status.rejected, rejections) == (0, 0, [])
    assert [(each.result, each.reason) for each in outcomes] == [("deferred", "full")] * 3
    holder.finish()
    for job in (first, second):
        job.deliver().runs().finish()
    status = bulkhead.status()
    assert (status.deferred, status.oldest_deferred_age) == (0, 0)


def test_a_job_that_passes_its_deadline_is_one_rejection(kind):
    rejections = []
    bulkhead = kind.create(0, on_rejected=rejections.append)
    job = Job(bulkhead, waited=4, deadline=60)
    job.is_deferred()
    job.notes["bulkheads_since"] -= 60
    assert isinstance(job.deliver().ends().error, BulkheadTimeoutError)
    wait_until(lambda: bulkhead.status().rejected == 1)
    assert (bulkhead.status().deferred, rejections) == (0, [job.error])


def test_each_job_stays_away_until_the_jobs_ahead_should_have_ended(kind):
    bulkhead = kind.create(1)
    _, longest_hold = teach_hold(kind, kind.run(), 0.1)
    last = deferred_jobs(bulkhead, 41, **FAR_SIGHTED)[-1]
    assert 0.9 * 40 * 0.1 - 0.4 < last.delay < 40 * longest_hold + 2


@pytest.mark.parametrize("limits", [{"per_key": PerKey(1)}, {"order": "FairShare"}])
def test_one_keys_backlog_does_not_keep_another_keys_job_away(kind, limits):
    bulkhead = kind.create(1, **limits)
    teach_hold(kind, kind.run(key="hog"), 0.1, key="hog")
    hogs = deferred_jobs(bulkhead, 41, **FAR_SIGHTED, key="hog")
    (quiet,) = deferred_jobs(bulkhead, 1, **FAR_SIGHTED, key="quiet")
    assert hogs[-1].delay > 3
    assert quiet.delay < hogs[-1].delay / 3


def test_under_fair_share_a_quiet_keys_job_starts_before_a_busy_keys_earlier_one(kind):
    bulkhead = kind.create(2, order="FairShare")
    kind.run(key="hog")
    holder = kind.run(key="hog")
    hog = Job(bulkhead, **PATIENT, key="hog").deliver()
    kind.settles_at(2, 1)
    quiet = Job(bulkhead, **PATIENT, key="quiet").deliver()
    kind.settles_at(2, 2)
    holder.finish()
    quiet.runs().finish()
    hog.runs().finish()


@pytest.mark.parametrize("is_by_key", [False, True])
def test_a_rate_tells_each_job_when_its_cost_will_fit(kind, is_by_key):
    rates, cost = [Rate("tokens", 100, 100, burst=10)], {"key": "a", "cost": {"tokens": 10}}
    bulkhead = kind.create(5, **({"per_key": PerKey(rates=rates)} if is_by_key else {"rates": rates}))
    Job(bulkhead, **cost).deliver().runs().finish()
    delays = [job.delay for job in deferred_jobs(bulkhead, 6, **FAR_SIGHTED, **cost)]
    # One starts every ten seconds. The burst may have come back, so a job is up to one start early.
    assert all(10 * number - 5 < delay < 10 * number + 11 for number, delay in enumerate(delays))


def test_a_job_stays_away_for_a_pause(kind):
    bulkhead = kind.create(1)
    with bulkhead.permit() as permit:
        permit.overloaded(20)
    job = Job(bulkhead).deliver().ends()
    assert 10 < job.delay < 20


def test_a_job_that_a_draining_bulkhead_sheds_does_not_spin(kind):
    bulkhead = kind.create(2)
    kind.run(weight=2)
    kind.resize(max_parallelization=1)
    assert Job(bulkhead).deliver().ends().delay >= 0.25


def test_a_permit_is_labelled_with_its_job_unless_it_has_a_label(pools):
    bulkhead = pools.create("work", 2)
    jobs = [Job(bulkhead, "1").deliver().runs(), Job(bulkhead, "2", label="mine").deliver().runs()]
    assert {claim.label for claim in pools.claims("work")} == {"job[1]", "mine"}
    for job in jobs:
        job.finish()


def test_jobs_keep_their_order_after_redis_has_lost_the_pool(redis_server):
    with Pools(redis_server.url) as pools:
        bulkhead = pools.create("work", 0)
        first, second = deferred_jobs(bulkhead, 2, **PATIENT)
        redis_server.call("FLUSHALL")
        pools.create("work", 0)
        for count, job in enumerate((second, first), 1):
            job.deliver()
            wait_until(lambda count=count: pools.use("work") == (0, count))
        pools.resize("work", max_parallelization=1)
        first.runs().finish()
        second.runs().finish()


def test_jobs_keep_their_places_under_an_acl_that_cannot_count_them(redis_server):
    redis_server.call("ACL", "SETUSER", "old", "on", "nopass", "~*", "&*", "+@all", "-zlexcount")
    url = redis_server.url.replace("//", "//old:x@")
    with Pools(redis_server.url) as pools:
        holder = pools.create("work", 1, per_key=PerKey(1)).acquire()
        client = Client(url, namespace=pools.namespace)
        first, second = deferred_jobs(Bulkhead("work", client=client), 2, **PATIENT, key="a")
        for count, job in enumerate((second, first), 1):
            job.deliver()
            wait_until(lambda count=count: pools.use("work") == (1, count))
        holder.release()
        first.runs().finish()
        second.runs().finish()
        client.close()


@pytest.mark.parametrize("junk", ["x", -1, 2**60, None, [1], float("nan")])
def test_a_message_with_junk_for_notes_is_a_new_job(kind, junk):
    job = Job(kind.create(0))
    job.notes = {"bulkheads_since": junk, "bulkheads_place": junk}
    job.is_deferred()
    assert job.notes["bulkheads_place"] / 1e6 == pytest.approx(time.time(), abs=60)
