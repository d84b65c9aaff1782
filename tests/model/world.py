"""Processes, a pool in a real Redis, and the messages between them."""

import json
import uuid
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

from hiredis import PushNotification, ReplyError

from bulkheads.engine.ledger import Ledger
from bulkheads.engine.session import WINDOW
from bulkheads.pool.messages import Hint
from bulkheads.pool.scripts import SCRIPTS, keys_of
from bulkheads.pool.stored_limits import encode_limits, encode_overrides
from bulkheads.transport.connection import pack_command
from bulkheads.transport.target import topology_of
from bulkheads.waiting.ticket import SET_ASIDE
from tests.model.snapshot import START, Snapshot

STEP = 4
"""Batches and upkeep are cut this small, so that a few tickets are enough to need several steps."""

_MOST_ROUNDS = 500


def replace_once(source, old, new):
    assert source.count(old) == 1
    return source.replace(old, new)


class Server:
    """The product's scripts, changed only to take the time from the caller and to work in small steps."""

    def __init__(self, url):
        topology = topology_of(url)
        self.link = topology.connect(topology.route(b""))
        self.link.socket.setblocking(True)
        self.pushed = []
        self.shas = {"dump": self.ask("SCRIPT", "LOAD", Path(__file__).with_name("dump.lua").read_bytes())}
        for name in ("exchange", "restate", "configure", "inspect", "revoke", "reclaim"):
            source = replace_once(
                SCRIPTS[name].source, b"call('TIME')", b"{ %d, table.remove(ARGV) }" % START
            )
            source = replace_once(source, b"local budget = 400", b"local budget = %d" % STEP)
            self.shas[name] = self.ask("SCRIPT", "LOAD", source)

    def ask(self, *command):
        return self.ask_all(command)[0]

    def ask_all(self, *commands):
        """The PING makes sure that what the commands published has arrived too."""
        self.link.send(b"".join(map(pack_command, (*commands, ("PING",)))))
        replies = []
        while replies[-1:] != [b"PONG"]:
            for message in self.link.read():
                assert not isinstance(message, ReplyError), message
                (self.pushed if isinstance(message, PushNotification) else replies).append(message)
        return replies[:-1]


@dataclass(eq=False)
class Process:
    ledger: Ledger
    tickets: list = field(default_factory=list)
    """The calls that have neither ended nor been refused."""
    requests: list = field(default_factory=list)
    """Batches on their way to Redis."""
    inbox: list = field(default_factory=list)
    """Replies, as (batch, reply), and hints on their way back."""
    delivered: deque = field(default_factory=lambda: deque(maxlen=6))
    """Its latest batches, of which a copy may still turn up."""
    is_blocked: bool = False
    """Its callers do not run, as in a blocked event loop, though its ledger does."""

    @property
    def id(self):
        return self.ledger.codec.channel[-12:].decode()

    def field_of(self, ticket):
        return f"t:{self.id}{ticket.index:06x}"

    def run_callers(self, now):
        """Do what a permit does when it is woken: claim the grant, or enter the ticket again."""
        table = self.ledger.table
        if not self.is_blocked:
            table.to_wake.clear()
            table.unclaimed.clear()
            self.ledger.add(table.in_state(SET_ASIDE), now)


class World:
    """`watcher` is told of each script, batch and message. `pool` is what Redis stores now."""

    def __init__(self, server, watcher):
        self.server, self.watcher = server, watcher
        self.name = f"model/{uuid.uuid4().hex}"
        self.keys = keys_of(self.name)
        self.now = 0.0
        self.run_id = "first"
        self.pool = Snapshot()
        self.processes = []
        self._started = 0
        for _ in range(3):
            self.start_process()

    def start_process(self):
        self._started += 1
        # Ids decide ties in the index, so random ones would keep a history from repeating.
        with patch("os.urandom", self._started.to_bytes):
            process = Process(Ledger(self.name))
        self.server.ask_all(("SSUBSCRIBE", process.ledger.codec.channel))
        self.processes.append(process)

    def kill(self, process, *, is_noticed):
        """Another takes its place. Redis notices when the connection closes, which a dead node's does not."""
        self.processes.remove(process)
        if is_noticed:
            self.server.ask_all(("SUNSUBSCRIBE", process.ledger.codec.channel))
        self.start_process()

    def close(self):
        self.server.ask_all(("SUNSUBSCRIBE",), ("DEL", *self.keys))

    # Redis.

    def change(self, *commands):
        *replies, dump = self.server.ask_all(*commands, ("EVALSHA", self.server.shas["dump"], 2, *self.keys))
        self.pool = Snapshot(dump)
        return replies

    def run(self, name, *arguments):
        before, clock = self.pool, round(self.now * 1e6)
        server = (self.run_id,) if name == "exchange" else (self.run_id, "")
        (reply,) = self.change(("EVALSHA", self.server.shas[name], 2, *self.keys, *server, *arguments, clock))
        for kind, *content in self.server.pushed:
            for process in self.processes:
                if kind == b"smessage" and content[0] == process.ledger.codec.channel:
                    process.inbox.append(Hint.decode(content[1]))
        self.server.pushed.clear()
        self.watcher.on_script(self, name, before)
        return reply

    def configure(self, limits, intent):
        origin = json.dumps({"owner": "operator", "uid": "", "generation": 0})
        if self.pool.spec:
            self.run("inspect", 0)
        revision = self.pool.totals["revision"] if self.pool.spec else 0
        verdict = self.run(
            "configure", encode_limits(limits), origin, revision, intent, encode_overrides(limits)
        )
        assert verdict in (b"written", b"unsettled", b"rebuilt")

    def finish_upkeep(self):
        for _ in range(_MOST_ROUNDS):
            if not (state := self.run("inspect", 0)) or json.loads(state)["settled"]:
                return
        raise AssertionError("the upkeep never ends")

    # The network.

    def send(self, process):
        if len(process.ledger.in_flight) < WINDOW and (batch := process.ledger.next_batch(self.now)):
            process.requests.append(batch)

    def deliver_request(self, process, batch):
        before = self.pool
        reply = self.run("exchange" if batch.first_index is None else "restate", *batch.arguments)
        process.inbox.append((batch, reply))
        process.delivered.append(batch)
        self.watcher.on_batch(self, process, batch, reply, before)

    def deliver_message(self, process, message):
        if isinstance(message, Hint):
            process.ledger.on_hint(message, self.now)
        else:
            process.ledger.on_reply(*message, self.now)
        process.run_callers(self.now)
        self.watcher.on_message(self, process, message)

    def reconnect(self, process):
        """Requests stay on their way: a proxy may deliver them long after."""
        process.inbox.clear()
        process.ledger.restate(self.now)

    def deliver_everything(self, processes=None):
        for _ in range(_MOST_ROUNDS):
            quiet = True
            for process in self.processes if processes is None else processes:
                if process.ledger.in_flight and not (process.requests or process.inbox):
                    self.reconnect(process)
                self.send(process)
                while process.requests or process.inbox:
                    quiet = False
                    if process.requests:
                        self.deliver_request(process, process.requests.pop(0))
                    else:
                        self.deliver_message(process, process.inbox.pop(0))
            if quiet:
                return
        raise AssertionError("the processes and the pool never stop talking")

    def pass_time(self, seconds, frozen=()):
        self.now = round(self.now + seconds, 3)
        for process in self.processes:
            if process not in frozen:
                process.ledger.on_time(self.now)
                process.run_callers(self.now)
