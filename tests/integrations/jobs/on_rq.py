"""The test jobs on RQ: the workers' functions, and how a test sends to them."""

import os
import re

import redis
import rq

from bulkheads.integrations.rq import limit
from tests.integrations.jobs import bodies

globals().update(bodies.define(limit))


@limit(bodies.BULKHEAD, **bodies.QUICK)
def returns_retry(tag):
    bodies.record("start", tag=tag)
    return rq.Retry(max=2)


@limit(bodies.BULKHEAD, **bodies.QUICK)
def shows_meta(tag):
    return rq.get_current_job().meta


def failed(job, *_):
    bodies.record("failure", tag=job.kwargs["tag"])


class Queue:
    def __init__(self, url):
        self.connection = redis.Redis.from_url(url)

    def command(self, workers):
        # The settings module is imported before any fork, which saves each job that import.
        return ["rq.cli", "worker-pool", "--config", __name__, "-n", str(workers), "default", "low"]

    def close(self):
        self.connection.close()

    def send(self, name, *, retried=False, time_limit=None, after=None, meta=None, queue="default", **spec):
        return rq.Queue(queue, connection=self.connection).enqueue_call(
            f"{__name__}.{name}",
            kwargs=spec,
            timeout=time_limit,
            retry=rq.Retry(max=2) if retried else None,
            on_failure=rq.Callback(failed),
            depends_on=after,
            meta=meta,
        )

    def send_with_follower(self, name, follower, **spec):
        return self.send("unlimited", tag=follower, after=self.send(name, **spec))

    def send_at_low_priority(self, tag):
        return self.send("unlimited", queue="low", tag=tag)

    def send_twice(self, name, **spec):
        rq.Queue(connection=self.connection).push_job_id(self.send(name, **spec).id)

    def outcome(self, job):
        status = job.get_status()
        if status == "failed":
            return "failed", re.findall(
                r"^[\w.]*?(\w+(?:Error|Exception))\b", job.latest_result().exc_string, re.M
            )[-1]
        return ("done", job.return_value()) if status == "finished" else None


if "JOBS_BROKER_URL" in os.environ:
    REDIS_URL = os.environ["JOBS_BROKER_URL"]
    bodies.report_deferrals()
