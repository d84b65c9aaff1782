"""Deferrals on RabbitMQ, and in Celery's other pools."""

import pytest

from tests.integrations.jobs.rig import Rig
from tests.integrations.jobs.test_invisibility import after_deferrals, check_request_as_sent
from tests.support.rabbitmq import rabbitmq

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as url:
        yield url


def check_a_backlog(rig):
    """It outnumbers what the workers prefetch, and stays deferred through several rounds."""
    with rig.size(1).acquire():
        jobs = [rig.queue.send("default", tag=number, seconds=0.05) for number in range(20)]
        rig.wait_for("deferred", 40)
        assert rig.finish(rig.queue.send("unlimited", tag="unrelated"), timeout=8)[0] == "done"
    assert [rig.finish(job) for job in jobs] == [("done", [number]) for number in range(20)]
    assert len(rig.tags("start")) == 21
    assert rig.most_at_once() == 1
    assert "stays in its worker" not in rig.log
    rig.forget()


@pytest.mark.parametrize("queue_kind", ["classic-direct", "classic-topic", "quorum-direct", "quorum-topic"])
def test_celery_on_rabbitmq(broker, tmp_path, queue_kind):
    with Rig("celery", tmp_path, workers=2, broker=broker, queue_kind=queue_kind) as rig:
        check_a_backlog(rig)
        check_request_as_sent(rig)
        job = after_deferrals(rig, lambda: rig.queue.send_with_follower("quick", "next", tag="b"), count=5)
        assert rig.finish(job) == ("done", [["b"], "next"])


def test_dramatiq_on_rabbitmq(broker, tmp_path):
    with Rig("dramatiq", tmp_path, workers=2, broker=broker) as rig:
        check_a_backlog(rig)


@pytest.mark.parametrize(
    "settings", [{"pool": "threads"}, {"pool": "gevent"}, {"pool": "solo"}, {"queue_kind": "topic"}], ids=str
)
def test_celery_on_redis(tmp_path, settings):
    with Rig("celery", tmp_path, workers=2, **settings) as rig:
        check_a_backlog(rig)
        check_request_as_sent(rig)
