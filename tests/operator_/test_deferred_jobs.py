"""Jobs that are away in their brokers show in the status and the metrics."""

from tests.integrations.jobs.stand_in import Job
from tests.support.waiting import wait_until


def test_deferred_jobs_are_reported_apart_from_rejections_until_they_have_run(site, operator):
    site.apply(maxParallelization=1)
    jobs = [Job(site.payments), Job(site.payments)]
    with site.payments.permit():
        for job in jobs:
            job.is_deferred()
        site.wait_status(deferred=2, oldestDeferredAge="5s")
        wait_until(lambda: operator.metric("bulkhead_oldest_deferred_age_seconds") >= 5, interval=0.1)
        assert operator.metric("bulkhead_deferred") == operator.metric("bulkhead_deferrals_total") == 2
        assert not operator.metric("bulkhead_rejected_total", reason="full")
    for job in jobs:
        job.deliver().runs().finish()
    site.wait_status(deferred=None, oldestDeferredAge=None)
