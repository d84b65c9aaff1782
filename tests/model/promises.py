"""The guarantees, checked at each script, batch and message, whatever has gone wrong."""

import math

from bulkheads.pool.messages import ADMITTED, Hint, Reply
from bulkheads.spec import MAX_PRIORITY
from bulkheads.waiting.ticket import HOLDING, UNCOUNTED, WAITING
from tests.model.snapshot import START, use_by_key

LONGEST_LEASE = 8
QUEUE_TIMEOUT = 20
RECOVERY = 3
THREE_RENEWALS = 3


def stored_priority(call):
    return MAX_PRIORITY + call.weight if call.enclosing else call.priority


def check_agreement(process, pool):
    """The pool has just the holders and waiters that the process has, as it has them."""

    def essentials(state, born, weight, key, priority, order):
        return state, int(born), weight, key, *((priority, int(order)) if state == WAITING else ())

    stored = {
        name: essentials(*map(record.get, ("state", "born", "weight", "key", "priority", "order")))
        for name, record in (pool.holders | pool.waiters).items()
        if name[2:14] == process.id
    }
    assert stored == {
        process.field_of(ticket): essentials(
            ticket.state, ticket.batch, call.weight, call.key, stored_priority(call), ticket.order
        )
        for ticket in process.tickets
        if ticket.state in (HOLDING, WAITING) and (call := ticket.call)
    }


class Promises:
    def __init__(self):
        self.shortest_hold = math.inf
        """The least maxHold that was ever set."""
        self.starts = []
        """For each call that ran: when the pool last granted it, and its ticket."""
        self._granted_at = {}
        self._closed_until = 0.0
        self._holder_heard = math.inf
        """When the pool last heard from anybody, if that was a holder and it was not recovering."""
        self._unreported = set()
        """Processes that have not restated since Redis lost data."""
        self._ever_revoked, self._revoked = set(), set()
        """(field, born) of revoked permits: all of them, and those that Redis has not lost."""
        self._last_batch = {}
        self._last_answered = None
        """The batch of the latest script, while the pool is as that left it."""
        self._waited, self._ran, self._lost = set(), set(), set()

    def on_data_lost(self, world, *, is_noticed):
        self._unreported = set(world.processes)
        self._revoked, self._last_batch, self._last_answered, self._holder_heard = set(), {}, None, math.inf
        if is_noticed:
            self._closed_until = world.now + RECOVERY

    def on_revoked(self, permit):
        self._revoked.add(permit)
        self._ever_revoked.add(permit)

    def on_script(self, world, script, before):
        pool, self._last_answered = world.pool, None
        for name, holder in pool.holders.items():
            if int(holder.get("spent", 0)) == START * 10**6 + round(world.now * 1e6):
                self._granted_at[name, holder["born"]] = world.now
        if not pool.spec:
            # A deleted pool has been removed, and its revocations with it.
            self._revoked = set()
        if not pool.is_whole:
            return
        if before.spec and not before.is_whole:
            self.on_data_lost(world, is_noticed=True)
        if script in ("exchange", "restate") and world.now > self._holder_heard + LONGEST_LEASE:
            self._closed_until = world.now + RECOVERY
        if script not in ("inspect", "configure"):
            self._holder_heard = math.inf
        pool.check_bookkeeping()
        if before.is_whole and pool.grants > before.grants:
            self._check_admissions(world, script, before)

    def _check_admissions(self, world, script, before):
        pool = world.pool
        assert "deleted" not in pool.totals
        if pool.spec.get("observe"):
            return
        assert world.now >= self._closed_until, "admitted before the holders could report"
        assert pool.totals["in_use"] <= pool.size
        admitted = {name: each for name, each in pool.holders.items() if before.holders.get(name) != each}
        for name in admitted:
            silence = pool.holders[name]["since"] - pool.records[f"s:{name[2:14]}"]["heard"]
            assert silence <= THREE_RENEWALS * 1000, "granted to a silent process"
        # A restatement counts what already runs, whatever the limit.
        if script != "restate":
            use = use_by_key(pool.holders.values())
            assert all(use[key] <= pool.key_limit(key) for key in use_by_key(admitted.values()))

    def on_batch(self, world, process, batch, reply, before):
        pool, session = world.pool, f"s:{process.id}"
        if before.is_whole and session in before.records and batch.number <= self._last_batch.get(process, 0):
            assert pool.tickets == before.tickets, "an old batch changed something"
        if isinstance(reply, list | int) and pool.is_whole:
            self._last_batch[process], self._last_answered = batch.number, batch
            if world.now < self._closed_until and not pool.spec.get("observe"):
                assert isinstance(reply, int) or ADMITTED not in Reply(*reply).notices, (
                    "a grant from before the loss was passed on"
                )
            if pool.records[session]["in_use"] and "recovery" not in pool.totals:
                self._holder_heard = world.now

    def on_message(self, world, process, message):
        ledger = process.ledger
        is_latest = not isinstance(message, Hint) and message[0] is self._last_answered
        is_restated = ledger.codec.epoch and not ledger.is_restating
        session = world.pool.records.get(f"s:{process.id}", {})
        if is_restated and world.pool.is_whole and session.get("epoch") == ledger.codec.epoch.decode():
            self._unreported.discard(process)
        if is_restated and is_latest and not (ledger.in_flight or ledger.owes_releases(world.now)):
            check_agreement(process, world.pool)
        self.check_calls(world, process)

    def check_calls(self, world, process):
        for ticket in process.tickets:
            if ticket.state is WAITING:
                self._waited.add((ticket, ticket.batch))
            elif ticket.state is HOLDING and ticket not in process.ledger.table.unclaimed:
                self._check_holder(world, process, ticket)
            elif ticket.state is UNCOUNTED and ticket.lost:
                was_revoked = (process.field_of(ticket), str(ticket.batch)) in self._ever_revoked
                assert was_revoked or world.now >= ticket.since + self.shortest_hold, (
                    "taken back for no cause"
                )

    def _check_holder(self, world, process, ticket):
        name, born = permit = process.field_of(ticket), str(ticket.batch)
        reads_lost = ticket.lost or world.now >= process.ledger.lease.end
        is_counted = world.pool.holders.get(name, {}).get("born") == born
        if ticket not in self._ran:
            self._ran.add(ticket)
            self.starts.append((self._granted_at.get(permit), ticket))
            assert not reads_lost, "it began to run after its lease"
            timeout = QUEUE_TIMEOUT if ticket.call.timeout is None else ticket.call.timeout
            assert (ticket, ticket.batch) not in self._waited or ticket.since < ticket.arrived + timeout
        if reads_lost:
            self._lost.add(ticket)
        else:
            assert ticket not in self._lost, "a lost permit became good again"
            assert is_counted or permit in self._ever_revoked or process in self._unreported
            if is_counted and process not in self._unreported:
                expires = world.pool.records[f"s:{process.id}"]["expires"] / 1000 - START
                assert process.ledger.lease.end <= expires, "it would not read as lost in time"
        assert not (is_counted and permit in self._revoked), "a revoked permit came back"
