"""With every message delivered at once, a pool decides exactly as a LocalBulkhead does."""

from hypothesis.stateful import initialize, rule

from bulkheads.local.rules import LocalPool
from tests.model.history import CALLS, History, all_dice, draw_call, draw_limits, run_histories


def fate(ticket):
    return ticket.state, getattr(ticket.error, "reason", None)


class Calm(History):
    @initialize(dice=all_dice)
    def create(self, dice):
        self.limits = draw_limits(dice)
        self.world.configure(self.limits, "new")
        self.local = LocalPool(self.world.name, self.limits, clock=lambda: self.world.now)
        self.twins = {}
        """For each open call, its ticket in the local pool."""

    @rule(dice=all_dice)
    def traffic(self, dice):
        # Calls that are alike contend more.
        self.calls = dice.choice([CALLS, [call for call in CALLS if call.key == "a"]])
        steps = {self.arrive: dice.choice([10, 20]), self.leave: 10, self.resize: 2, self.wait: 0.5}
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
        self.limits = draw_limits(dice)
        self.local.resize(self.limits)
        self.world.configure(self.limits, "restore")
        self.world.finish_upkeep()

    def wait(self, dice):
        self.pass_time(dice.choice([0.5, 2, 7]))

    def pass_time(self, seconds):
        """Stop at each deadline, so that both pools see the timeouts in one order."""
        world = self.world
        end = round(world.now + seconds, 3)
        while world.now < end:
            deadline = min(process.ledger.table.deadlines.first for process in world.processes)
            world.pass_time(max(min(1, end - world.now, deadline - world.now), 0.001))
            self.local.on_time(world.now)
            world.deliver_everything()


def test_a_pool_decides_as_a_local_bulkhead_does(shared_redis):
    run_histories(Calm, shared_redis.url, histories=25, rules=8)
