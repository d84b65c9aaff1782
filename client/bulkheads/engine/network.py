"""A client's Redis nodes, and the thread that dials them, because that blocks."""

import logging
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import NamedTuple

from bulkheads.engine.node import Node
from bulkheads.engine.pipeline import Pipeline
from bulkheads.runtime.threads import Worker, log_later
from bulkheads.transport.connection import Connection
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.topology import Node as Address
from bulkheads.transport.topology import Topology

Post = Callable[[Callable[[float], None]], None]
"""Has the engine run a step under its lock, with the time as its argument."""


class Watched(NamedTuple):
    """A socket for a reader to wait on."""

    descriptor: int
    events: int
    pipeline: Pipeline


class Network:
    def __init__(self, topology: Topology, post: Post) -> None:
        self.topology = topology
        self.dialler = Worker("bulkheads-dial")
        self.watched: tuple[Watched, ...] = ()
        """Replaced and never changed, so readers may use it without the lock."""
        self.needs_tending = False
        self._nodes: dict[Address, Node] = {}
        self._post = post
        self._is_closed = False

    @property
    def needs_ticks(self) -> bool:
        return any(node.needs_ticks for node in self._nodes.values())

    def node_at(self, address: Address, now: float) -> Node:
        """The node, which is dialled if it has no connection."""
        node = self._nodes.get(address) or self._nodes.setdefault(
            address, Node(address, self._ask_for_tending)
        )
        node.last_wanted = now
        self._dial_if_due(node, now)
        return node

    def on_time(self, elapsed: float, now: float) -> None:
        for node in self._nodes.values():
            node.on_time(elapsed, now)
            self._dial_if_due(node, now)

    def tend(self, now: float) -> None:
        """Close the broken connections, and bring `watched` up to date."""
        for node in self._nodes.values():
            if node.pipeline and (failure := node.pipeline.broken):
                if failure.misconfigured:
                    node.fail(failure)
                node.hang_up(now)
        pipelines = [node.pipeline for node in self._nodes.values() if node.pipeline]
        watched = tuple(
            Watched(each.connection.socket.fileno(), each.connection.interest, each) for each in pipelines
        )
        if watched != self.watched:
            self.watched = watched
        self.needs_tending = False

    def hang_up_all(self, now: float) -> None:
        for node in self._nodes.values():
            node.start_over(now)

    def close(self, now: float) -> None:
        self.hang_up_all(now)
        self._is_closed, self.watched, self.needs_tending = True, (), False
        # The topology's own connections belong to the dialling thread.
        self.dialler.stop(last_job=self.topology.close)

    def disown(self) -> None:
        """In a forked child: close its copies of the sockets, and tell Redis nothing."""
        self._is_closed, self.watched, self.needs_tending = True, (), False
        self.topology.close()
        for node in self._nodes.values():
            if node.pipeline:
                node.pipeline.connection.close()

    def _ask_for_tending(self) -> None:
        self.needs_tending = True

    def _dial_if_due(self, node: Node, now: float) -> None:
        if not self._is_closed and node.begin_dial(now):
            self.dialler.submit(partial(self._dial, node))

    def _on_dialled(self, node: Node, result: Connection | RedisFailure, now: float) -> None:
        if node.on_dialled(result, now) and node.pipeline:
            self._confirm_later(node.pipeline)

    # On the dialling thread, without the lock.

    def _dial(self, node: Node) -> None:
        def note_progress() -> None:
            node.has_dial_progressed = True

        try:
            result: Connection | RedisFailure = self.topology.connect(node.address, note_progress)
        except RedisFailure as failure:
            result = failure
        self._post(partial(self._on_dialled, node, result))
        if self._is_closed and isinstance(result, Connection):
            result.close()

    def _confirm_later(self, pipeline: Pipeline) -> None:
        """Sentinel leaves an old primary writable for a while, so its clients must keep asking."""
        if interval := self.topology.confirm_interval:
            self.dialler.submit(partial(self._confirm, pipeline), monotonic() + interval)

    def _confirm(self, pipeline: Pipeline) -> None:
        if pipeline.broken or self._is_closed:
            return
        try:
            self.topology.confirm(pipeline.connection)
        except RedisFailure as failure:
            log_later(logging.WARNING, "%s", failure)
            doubt = RedisFailure(str(failure))
            self._post(lambda now: pipeline.break_off(doubt))
        else:
            self._confirm_later(pipeline)
