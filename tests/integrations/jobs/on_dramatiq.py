"""The test jobs on Dramatiq: the workers' broker, and how a test sends to it."""

import json
import os

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO
from dramatiq.results import ResultFailure, ResultMissing, Results
from dramatiq.results.backends import RedisBackend

from bulkheads.integrations.dramatiq import BulkheadMiddleware, limit
from tests.integrations.jobs import bodies


def failed(message, error):
    bodies.record("failure", tag=message["kwargs"]["tag"])


def make_broker(url, broker=None):
    broker = RabbitmqBroker(url=broker, confirm_delivery=True) if broker else RedisBroker(url=url)
    for middleware in (AsyncIO(), Results(backend=RedisBackend(url=url)), BulkheadMiddleware()):
        broker.add_middleware(middleware)
    dramatiq.actor(failed, broker=broker)
    for name, function in bodies.define(limit).items():
        options = {"store_results": True, "on_failure": "failed", "min_backoff": 10, "max_backoff": 10}
        dramatiq.actor(function, actor_name=name, broker=broker, **options)
    low = {"queue_name": "low", "priority": 10, "store_results": True}
    dramatiq.actor(bodies.body, actor_name="low", broker=broker, **low)
    return broker


class Queue:
    def __init__(self, url, broker=None):
        self.broker = make_broker(url, broker)

    def command(self, workers):
        return ["dramatiq", __name__, "--processes", "1", "--threads", str(workers)]

    def close(self):
        (self.broker.client if isinstance(self.broker, RedisBroker) else self.broker).close()

    def message(self, name, *, retried=False, time_limit=600, **spec):
        return self.broker.get_actor(name).message_with_options(
            kwargs=spec, max_retries=2 if retried else 0, time_limit=time_limit * 1000
        )

    def send(self, name, **spec):
        return self.broker.enqueue(self.message(name, **spec))

    def send_with_follower(self, name, follower, **spec):
        steps = [self.message(name, **spec), self.message("unlimited", tag=follower)]
        return dramatiq.pipeline(steps, broker=self.broker).run().messages[-1]

    def send_at_low_priority(self, tag):
        return self.send("low", tag=tag)

    def send_twice(self, name, **spec):
        self.broker.enqueue(self.send(name, **spec))

    def outcome(self, job):
        try:
            return "done", job.get_result(backend=self.broker.get_results_backend())
        except ResultMissing:
            return None
        except ResultFailure as failure:
            return "failed", failure.orig_exc_type


if "JOBS_BROKER_URL" in os.environ:
    broker = make_broker(os.environ["JOBS_BROKER_URL"], **json.loads(os.environ["JOBS_SETTINGS"]))
    dramatiq.set_broker(broker)
    bodies.report_deferrals()
