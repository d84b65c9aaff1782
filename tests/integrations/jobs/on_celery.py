"""The test jobs on Celery: the workers' app, and how a test sends to it."""

import ast
import json
import os

import celery
from celery_singleton import Singleton
from kombu import Exchange, serialization
from kombu import Queue as BrokerQueue

from bulkheads.integrations.celery import limit
from tests.integrations.jobs import bodies

# A serializer that is not the app's own, and takes what JSON cannot.
serialization.register(
    "literal",
    lambda data: repr(data).encode(),
    lambda data: ast.literal_eval(data.decode()),
    "application/x-literal",
    "binary",
)


class Task(celery.Task):
    def before_start(self, *_):
        # Celery sends a retry before it stores the state RETRY, which can then overwrite that retry's result.
        self.backend.mark_as_retry = lambda *_, **__: None

    def on_failure(self, exc, task_id, args, kwargs, einfo):
        bodies.record("failure", tag=kwargs["tag"])

    def on_retry(self, exc, task_id, args, kwargs, einfo):
        bodies.record("failure", tag=kwargs["tag"])


class Hooked(Task):
    def before_start(self, task_id, args, kwargs):
        bodies.record("before_start", tag=kwargs["tag"])

    def after_return(self, status, retval, task_id, args, kwargs, einfo):
        bodies.record("after_return", tag=kwargs["tag"])


def show_request(task, *, tag, extra=None):
    names = ("headers", "eta", "expires", "retries", "kwargsrepr", "shadow", "timelimit", "origin")
    shown = {name: task.request.get(name) for name in names}
    # For a quorum queue, the sender works the time out anew from a countdown, so each send is a little off.
    shown["eta"] = shown["eta"].partition(".")[0]
    shown["headers"].pop("bulkheads_due", None)
    route = {name: task.request.delivery_info[name] for name in ("exchange", "routing_key", "priority")}
    bodies.record("request", tag=tag, shown=repr((shown, route, extra)))
    return tag


def queues(kind):
    if kind == "default":
        return {}
    arguments = {"x-queue-type": "quorum"} if kind.startswith("quorum") else None
    exchange = Exchange(kind, type="direct" if kind.endswith("direct") else "topic")
    return {
        "task_queues": [BrokerQueue(kind, exchange, routing_key=kind, queue_arguments=arguments)],
        "task_default_queue": kind,
        "task_default_exchange": kind,
        "task_default_exchange_type": exchange.type,
        "task_default_routing_key": kind,
    }


def make_app(url, broker=None, queue_kind="default"):
    app = celery.Celery(broker=broker or url, backend=url, task_cls=Task, set_as_current=False)
    app.conf.update(accept_content=["json", "literal"], singleton_backend_url=url, **queues(queue_kind))
    if broker:
        app.conf.broker_transport_options = {"confirm_publish": True}
    quick = bodies.define(limit, with_async=False)["quick"]
    app.task(quick, name="singleton", base=Singleton, shared=False)
    app.task(quick, name="hooked", base=Hooked, track_started=True, shared=False)
    app.task(quick, name="throttled", rate_limit="1/h", shared=False)
    shown = limit(bodies.BULKHEAD, **bodies.QUICK, key=lambda task, tag, **_: tag)(show_request)
    app.task(shown, name="show_request", bind=True, shared=False)
    for name, function in bodies.define(limit, with_async=False).items():
        retries = {"autoretry_for": (Exception,), "max_retries": 2, "default_retry_delay": 0}
        app.task(function, name=name, shared=False)
        app.task(function, name=f"{name}.retried", shared=False, **retries)
    return app


class Queue:
    def __init__(self, url, broker=None, queue_kind="default", pool="prefork"):
        self.app, self._pool = make_app(url, broker, queue_kind), pool

    def command(self, workers):
        quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat", "--pool", self._pool]
        return ["celery", "-A", f"{__name__}:app", "worker", "--concurrency", str(workers), *quiet]

    def close(self):
        # A chord's results subscribe all the same, and would unsubscribe when collected, with Redis gone.
        results = self.app.backend.result_consumer
        results.stop()
        results._pubsub = None
        self.app.close()

    def signature(self, name, *, retried=False, time_limit=None, **spec):
        task = self.app.tasks[f"{name}.retried" if retried else name]
        return task.signature(kwargs=spec, soft_time_limit=time_limit)

    def start(self, signature):
        # Results are read by polling, so nothing needs to subscribe to them.
        with celery.result.denied_join_result():
            return signature.apply_async()

    def send(self, name, **spec):
        return self.start(self.signature(name, **spec))

    def send_with_follower(self, name, follower, **spec):
        return self.start(self.signature(name, **spec) | self.signature("unlimited", tag=follower))

    def send_twice(self, name, **spec):
        signature = self.signature(name, **spec).set(task_id=celery.uuid())
        self.start(signature)
        self.start(signature)

    def outcome(self, job):
        meta = self.app.backend.get_task_meta(job.id)
        if meta["status"] == "FAILURE":
            return "failed", type(meta["result"]).__name__
        return ("done", meta["result"]) if meta["status"] == "SUCCESS" else None


if "JOBS_BROKER_URL" in os.environ:
    settings = json.loads(os.environ["JOBS_SETTINGS"])
    app = make_app(
        os.environ["JOBS_BROKER_URL"], settings.get("broker"), settings.get("queue_kind", "default")
    )
    bodies.report_deferrals()
