"""Sending a Celery message back as it came: the same bytes, headers and properties, to the same queue.

`apply_async` would build a new one, through the task's base class, its routes and its serializer.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from celery.utils.quorum_queues import detect_quorum_queues
from kombu.transport.native_delayed_delivery import (
    CELERY_DELAYED_DELIVERY_EXCHANGE,
    MAX_LEVEL,
    calculate_routing_key,
    level_name,
)

# The header that keeps what sending back has to change, so that the task can be shown what was sent.
AS_SENT = "bulkheads_as_sent"

# RabbitMQ drops a message that these show to have been in a delay queue before.
DEAD_LETTER_HEADERS = ("x-death", "x-first-death-", "x-last-death-", "x-delivery-count")
# Those that belong to one delivery. RabbitMQ refuses a `user_id` other than the publisher's.
_OWN_PROPERTIES = {
    "application_headers",
    "body_encoding",
    "content_encoding",
    "content_type",
    "delivery_info",
    "delivery_tag",
    "user_id",
}


@dataclass(frozen=True, slots=True)
class Envelope:
    """All of a message but its body. It goes from the worker's main process to the one that runs the task."""

    headers: dict[str, Any]
    properties: dict[str, Any]
    content_type: str
    content_encoding: str
    queue: str | None
    """None if a message cannot be sent to that queue alone."""
    delays_in_broker: bool
    """With quorum queues a worker has no room to keep delayed messages."""

    @classmethod
    def of(cls, consumer: Any, message: Any) -> Envelope:
        driver = consumer.connection.transport.driver_type
        return cls(
            {
                name: each
                for name, each in message.headers.items()
                if not name.startswith(DEAD_LETTER_HEADERS)
            },
            {name: each for name, each in message.properties.items() if name not in _OWN_PROPERTIES},
            message.content_type,
            message.content_encoding,
            _queue_of(consumer.task_consumer, message.delivery_info),
            detect_quorum_queues(consumer.app, driver)[0],
        )

    def send(self, app: Any, body: bytes | str, notes: Mapping[str, Any], delay: float) -> None:
        if self.queue is None:
            raise LookupError("it was broadcast, and would reach the other workers again")
        headers, properties = {**self.headers, **notes, "eta": None}, dict(self.properties)
        exchange, routing_key = "", self.queue
        with app.producer_or_acquire() as producer:
            if delay and self.delays_in_broker:
                exchange = level_name(MAX_LEVEL)
                routing_key = calculate_routing_key(max(int(delay), 1), _bind_to_delays(producer, self.queue))
                # It would cut the delay short. Workers also read the header `expires`.
                properties.pop("expiration", None)
            elif delay:
                headers["eta"] = (datetime.now(UTC) + timedelta(seconds=delay)).isoformat()
            if expiration := properties.get("expiration"):
                properties["expiration"] = int(expiration) / 1000  # kombu takes seconds.
            producer.publish(
                body,
                exchange=exchange,
                routing_key=routing_key,
                content_type=self.content_type,
                content_encoding=self.content_encoding,
                compression=headers.get("compression"),
                headers=headers,
                retry=True,
                retry_policy=app.conf.task_publish_retry_policy,
                **properties,
            )


def _queue_of(consumer: Any, delivery: Mapping[str, Any]) -> str | None:
    """The queue that a message came from. Its exchange might route it to others too."""
    for name, tag in consumer._active_tags.items():
        if tag == delivery.get("consumer_tag"):
            return str(name)
    # Other brokers than RabbitMQ do not say, so it is the one whose binding fits best.
    exchange, routing_key = delivery.get("exchange"), delivery.get("routing_key")
    if not exchange:
        return routing_key
    bound = [
        (binding.routing_key == routing_key, str(queue.name))
        for queue in consumer.queues
        for binding in queue.bindings or [queue]
        if binding.exchange is not None and binding.exchange.name == exchange
        if binding.exchange.type != "fanout"
    ]
    return max(bound)[1] if bound else None


def _bind_to_delays(producer: Any, queue: str) -> str:
    """Returns a routing key by which Celery's delay queues deliver to this one, whatever its exchange."""
    routing_key = "bulkheads-" + hashlib.blake2s(queue.encode(), digest_size=10).hexdigest()

    def bind() -> None:
        producer.channel.queue_bind(queue, CELERY_DELAYED_DELIVERY_EXCHANGE, f"#.{routing_key}")

    # Each time, because a queue that was deleted and declared again has lost it, and would lose the job.
    producer.connection.ensure(producer, bind, max_retries=1)()
    return routing_key
