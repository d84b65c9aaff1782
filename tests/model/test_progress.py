"""A dead or stalled process costs the others only what it was using."""

import math

from hypothesis.stateful import initialize, rule

from bulkheads import Limits
from bulkheads.waiting.ticket import HOLDING, WAITING
from tests.model.history import CALLS, History, all_dice, draw_call, run_histories

MORE_SLOTS = {"killed": 0, "frozen": 3, "blocked": 3}
"""What each kind of victim may take with it, beyond its running bodies."""
SETTLES_WITHIN = 2.5

PATIENT_CALLS = [call for call in CALLS if call.timeout == math.inf]


class Stalls(History):
    @initialize(dice=all_dice)
    def create(self, dice):
        self.limits = Limits(dice.choice([5, 8, 12]), 40, lease=1000)
        self.world.configure(self.limits, "new")

    @rule(dice=all_dice)
    def stall_a_process(self, dice):
        world = self.world
        self.traffic(dice, world.processes, arrivals=25, departures=5)
        self.pass_time(1, world.processes)
        victim, fault = dice.choice(world.processes), dice.choice(list(MORE_SLOTS))
        others = [process for process in world.processes if process is not victim]
        running, waiters = self.slots_of(victim), [each for each in victim.tickets if each.state is WAITING]
        places = [ticket.order for ticket in waiters]

        if fault == "killed":
            world.kill(victim, is_noticed=True)
        victim.is_blocked = fault == "blocked"
        heard = [*others, victim] if victim.is_blocked else others
        for _ in range(3):
            self.traffic(dice, others, arrivals=3, departures=10)
            self.pass_time(SETTLES_WITHIN, heard)
            if any(ticket.state is WAITING for process in others for ticket in process.tickets):
                assert self.slots_of(victim) <= running + MORE_SLOTS[fault]
                self.check_no_waiter_could_run()

        if fault == "killed":
            world.run("reclaim", victim.id)
            world.finish_upkeep()
        victim.is_blocked = False
        self.pass_time(SETTLES_WITHIN, world.processes)
        assert [ticket.order for ticket in waiters] == places
        self.check_at_rest()

    def traffic(self, dice, processes, *, arrivals, departures):
        for is_arrival in dice.sample([True] * arrivals + [False] * departures, arrivals + departures):
            process = dice.choice(processes)
            if is_arrival:
                self.begin_call(process, draw_call(dice, PATIENT_CALLS))
            elif holders := [ticket for ticket in process.tickets if ticket.state is HOLDING]:
                self.end_call(process, dice.choice(holders))
            self.world.deliver_everything(processes)

    def pass_time(self, seconds, heard):
        frozen = [process for process in self.world.processes if process not in heard]
        for _ in range(round(seconds / 0.25)):
            self.world.pass_time(0.25, frozen)
            self.world.deliver_everything(heard)

    def slots_of(self, process):
        return sum(each["weight"] for name, each in self.world.pool.holders.items() if process.id in name)


def test_the_slots_that_a_stalled_process_does_not_use_go_to_the_others(shared_redis):
    run_histories(Stalls, shared_redis.url, histories=12, rules=3)
