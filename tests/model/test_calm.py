"""With every message delivered at once, a pool decides exactly as a LocalBulkhead does."""

import math

import pytest
from hypothesis.stateful import initialize, rule

from bulkheads import Limits, Rate
from bulkheads.local.rules import LocalPool
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import HOLDING
from tests.model.history import (
    CALLS,
    COSTLY_CALLS,
    History,
    all_dice,
    draw_call,
    draw_limits,
    draw_real_cost,
    draw_rules,
    run_histories,
)


def fate(ticket):
    return ticket.state, getattr(ticket.error, "reason", None)


class Calm(History):
    @initialize(dice=all_dice)
    def create(self, dice):
        self.limits = self.draw_limits(dice)
        self.world.configure(self.limits, "new")
        self.local = LocalPool(self.world.name, self.limits, clock=lambda: self.world.now)
        self.twins = {}
        """For each open call, its ticket in the local pool."""

    def draw_limits(self, dice):
        return draw_limits(dice)

    def draw_steps(self, dice):
        # Calls that are alike contend more.
        self.calls = dice.choice([CALLS, [call for call in CALLS if call.key == "a"]])
        return {self.arrive: dice.choice([10, 20]), self.leave: 10, self.resize: 2, self.wait: 0.5}

    @rule(dice=all_dice)
    def traffic(self, dice):
        steps = self.draw_steps(dice)
        for step in dice.choices(list(steps), list(steps.values()), k=40):
            step(dice)
            self.world.deliver_everything()
            assert [fate(ticket) for ticket in self.twins] == [fate(twin) for twin in self.twins.values()]
            self.twins = {ticket: self.twins[ticket] for _, ticket in self.open_calls()}
            self.check_at_rest()

    def arrive(self, dice):
        self.pass_time(0.001)
        call = draw_call(dice, self.calls)
        twin = self.twins[self.begin_call(dice.choice(self.world.processes), call)] = self.new_ticket(call)
        self.local.arrive(twin)

    def leave(self, dice):
        if calls := self.open_calls():
            process, ticket = dice.choice(calls)
            self.end_call(process, ticket)
            self.local.depart(self.twins.pop(ticket))

    def resize(self, dice):
        self.limits = self.draw_limits(dice)
        self.local.resize(self.limits)
        self.world.configure(self.limits, "restore")
        self.world.finish_upkeep()

    def wait(self, dice):
        self.pass_time(dice.choice([0.5, 2, 7]))

    def pass_time(self, seconds):
        """Stop at each deadline, and whenever either pool asks for it, so that both see one order."""
        world = self.world
        world.deliver_everything()
        end = round(world.now + seconds, 3)
        while world.now < end:
            for process in world.processes:
                process.ledger.call_at = round(process.ledger.call_at, 6)
            due = min(self.local.due, *(process.ledger.call_at for process in world.processes))
            world.pass_time(
                max(math.ceil(round(min(1, end - world.now, due - world.now) * 1000, 3)), 1) / 1000
            )
            self.local.on_time(world.now)
            world.deliver_everything()


class CalmWithRates(Calm):
    add_rules = None

    def draw_limits(self, dice):
        if not self.add_rules or dice.random() < 0.3:
            self.add_rules = draw_rules(dice)
        return self.add_rules(draw_limits(dice, max_pause=1))

    def draw_steps(self, dice):
        self.calls = COSTLY_CALLS
        return {
            self.arrive: dice.choice([10, 20]),
            self.leave: 2,
            self.finish_a_body: 8,
            self.pause: dice.choice([0, 1]),
            self.resize: 0.7,
            self.wait: 3,
        }

    def wait(self, dice):
        self.pass_time(dice.choice([0.05, 0.3, 0.3, 2]))

    def finish_a_body(self, dice):
        holders = [(process, ticket) for process, ticket in self.open_calls() if ticket.state is HOLDING]
        if not holders:
            return
        (process, ticket), real = dice.choice(holders), draw_real_cost(dice)
        twin, is_late = self.twins.pop(ticket), dice.random() < 0.3
        ticket.settled = twin.settled = None if is_late else real
        self.end_call(process, ticket)
        self.local.depart(twin)
        if is_late and ticket.call.cost:
            self.pass_time(0.001)
            process.ledger.settle_late(ticket, real)
            self.local.settle_late(twin, real)

    def pause(self, dice):
        key, seconds = dice.choice([None, "a", "b"]), dice.choice([0.2, 1.5])
        dice.choice(self.world.processes).ledger.report_overload(key, seconds, self.world.now)
        self.local.pause(key, seconds)


class CalmWithSettledShares(CalmWithRates):
    """A rate is always scarce. One key floods, and the others' calls come and go, and mostly cost less."""

    def draw_limits(self, dice):
        return Limits(5, 30, order="FairShare", rates=[Rate("tokens", 300, 2.0)])

    def draw_steps(self, dice):
        self.calls = [Call(key=key, timeout=math.inf, cost={"tokens": 30}) for key in "aaabcd"]
        return {self.arrive: 10, self.finish_a_body: 20, self.wait: 5}

    def wait(self, dice):
        self.pass_time(0.2)


@pytest.mark.parametrize(("history", "count"), [(Calm, 20), (CalmWithRates, 20), (CalmWithSettledShares, 4)])
def test_a_pool_decides_as_a_local_bulkhead_does(shared_redis, history, count):
    run_histories(history, shared_redis.url, histories=count, rules=8)
