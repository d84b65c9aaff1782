"""The promises hold while messages are lost, repeated and late, leases end and Redis loses data."""

from dataclasses import replace
from itertools import takewhile

import pytest
from hypothesis.stateful import initialize, rule

from bulkheads.pool.messages import Hint
from bulkheads.transport.failures import RedisFailure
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
from tests.model.promises import LONGEST_LEASE, RECOVERY
from tests.model.windows import check_windows

MAX_HOLD = 3


def is_hint(message):
    return isinstance(message, Hint)


class Stormy(History):
    calls = CALLS

    @initialize(dice=all_dice)
    def create(self, dice):
        self.limits = self.draw_limits(dice, lease=LONGEST_LEASE)
        self.world.configure(self.limits, "new")
        self.saved = self.listed = ()

    def draw_limits(self, dice, **more):
        return draw_limits(dice, **more)

    @rule(dice=all_dice)
    def storm(self, dice):
        """Each has only some of the faults, because one often repairs what another would have shown."""
        faults = {
            self.garble: 8,
            self.echo: 4,
            self.lose_hints: 5,
            self.miss_a_hand_off: 2,
            self.slow_replies: 1,
            self.block_callers: 2,
            self.cut_a_connection: 4,
            self.silence: 3,
            self.revoke: 3,
            self.resize: 2,
            self.save: 2,
            self.lose_data: 1,
            self.fail_over: 1.5,
            self.kill_a_process: 0.5,
            self.delete: 0.5,
        }
        steps = {
            self.arrive: 16,
            self.leave: 12,
            self.move: 30,
            self.catch_up: 8,
            self.tick: 3,
            self.restore: 1,
        }
        steps |= {fault: weight for fault, weight in faults.items() if dice.random() < 0.5}
        for step in dice.choices(list(steps), list(steps.values()), k=150):
            step(dice, dice.choice(self.world.processes))
            for process in self.world.processes:
                self.promises.check_calls(self.world, process)
        if dice.random() < 0.3:
            self.heal()

    def heal(self):
        """Whatever happened, health brings agreement, with no help from the operator but the limits."""
        self.world.configure(self.limits, "restore")
        for process in self.world.processes:
            process.is_blocked = False
        for _ in range(LONGEST_LEASE + RECOVERY + 2):
            self.world.pass_time(1)
            self.world.deliver_everything()
        self.world.finish_upkeep()
        self.world.deliver_everything()
        self.check_at_rest()

    def finish(self):
        self.heal()
        super().finish()

    # What happens in health.

    def arrive(self, dice, process):
        self.begin_call(process, draw_call(dice, self.calls))
        if dice.random() < 0.7:
            self.world.send(process)

    def leave(self, dice, _):
        if calls := self.open_calls():
            process, ticket = dice.choice(calls)
            self.end_call(process, ticket)
            if dice.random() < 0.5:
                self.arrive(dice, process)

    def move(self, dice, process):
        self.world.send(process)
        messages, deliver = self.pick_a_direction(dice, process)
        if messages:
            deliver(process, messages.pop(0))

    def pick_a_direction(self, dice, process):
        if process.inbox and (not process.requests or dice.random() < 0.5):
            return process.inbox, self.world.deliver_message
        return process.requests, self.world.deliver_request

    def catch_up(self, _, process):
        self.world.deliver_everything([process])

    def tick(self, dice, _):
        self.world.pass_time(dice.choice([0.3, 1]))

    def resize(self, dice, _):
        max_hold = dice.choice([None, None, None, MAX_HOLD])
        self.limits = self.draw_limits(dice, lease=dice.choice([5, LONGEST_LEASE]), max_hold=max_hold)
        self.promises.shortest_hold = max_hold or self.promises.shortest_hold
        self.world.configure(self.limits, "restore")

    def restore(self, *_):
        self.world.configure(self.limits, "restore")

    def delete(self, *_):
        self.world.configure(self.limits, "delete")

    def revoke(self, dice, _):
        """The id may be from an earlier listing, and its slot somebody else's by now."""
        holders = sorted((name, ticket["born"]) for name, ticket in self.world.pool.holders.items())
        if self.world.pool.is_whole and (listed := dice.choice([holders, holders, self.listed])):
            name, born = permit = dice.choice(listed)
            assert self.world.run("revoke", f"{name[2:]}-{born}") == (permit in holders)
            if permit in holders:
                self.promises.on_revoked(permit)
        self.listed = holders

    # What goes wrong.

    def garble(self, dice, process):
        """Lose a message, repeat it, or let it pass others. On its one socket, nothing passes a reply."""
        messages, deliver = self.pick_a_direction(dice, process)
        reach = len(list(takewhile(is_hint, messages))) + 1 if messages is process.inbox else len(messages)
        if messages:
            position = dice.randrange(min(reach, len(messages)))
            fate = dice.choice(["lost", "repeated", "early"])
            message = messages[position] if fate == "repeated" else messages.pop(position)
            if fate != "lost":
                deliver(process, message)
            elif messages is process.inbox and not is_hint(message):
                self.world.reconnect(process)

    def echo(self, dice, process):
        if process.delivered:
            self.world.deliver_request(process, dice.choice(process.delivered))

    def slow_replies(self, dice, process):
        """Replies take so long that a lease may end on their way."""
        for _ in range(2):
            self.world.send(process)
            while process.requests:
                self.world.deliver_request(process, process.requests.pop(0))
            self.silence(dice, process, rounds=dice.choice([1, 4]))
            while process.inbox:
                self.world.deliver_message(process, process.inbox.pop(0))

    def miss_a_hand_off(self, dice, process):
        """The other holders leave while it reads nothing."""
        world, mishap = self.world, dice.choice(["lost hint", "silence", "freeze", "restart"])
        world.deliver_everything()
        if mishap == "silence":
            self.silence(dice, process, rounds=2)
        for other, ticket in self.open_calls():
            if other is not process and ticket.state is HOLDING:
                self.end_call(other, ticket)
                world.deliver_everything([other])
        if mishap == "lost hint":
            del process.inbox[:1]
        elif mishap == "freeze":
            world.pass_time(LONGEST_LEASE, frozen=[process])
        elif mishap == "restart":
            self.save()
            self.lose_data(dice, process, "restart")
        world.deliver_everything([process])

    def block_callers(self, dice, process):
        process.is_blocked = dice.random() < 0.6

    def lose_hints(self, _, process):
        process.inbox = [message for message in process.inbox if not is_hint(message)]

    def cut_a_connection(self, dice, process):
        self.world.reconnect(process)
        if dice.random() < 0.5:
            process.requests.clear()
        if dice.random() < 0.2:
            process.ledger.fail(RedisFailure("cut"), self.world.now)

    def silence(self, dice, process, rounds=None):
        """One process or all of them are cut off, or frozen, so that not even their timers run."""
        world = self.world
        silent = dice.choice([[process], [process], world.processes])
        frozen, has_operator = dice.choice([silent, ()]), dice.random() < 0.3
        for _ in range(rounds or dice.choice([1, 2, 3, 5])):
            world.pass_time(2, frozen)
            # Slots that come free meanwhile are what a silent waiter can miss.
            for other, ticket in self.open_calls():
                if other not in silent and dice.random() < 0.3:
                    self.end_call(other, ticket)
            world.deliver_everything([other for other in world.processes if other not in silent])
            if has_operator:
                world.finish_upkeep()
            self.promises.check_calls(world, process)

    def kill_a_process(self, dice, process):
        self.world.kill(process, is_noticed=dice.random() < 0.5)
        if dice.random() < 0.5:
            self.world.pass_time(2)
            self.world.run("reclaim", process.id)

    def save(self, *_):
        dumps = self.world.server.ask_all(*(("DUMP", key) for key in self.world.keys))
        self.saved = [
            ("RESTORE", key, 0, dump) for key, dump in zip(self.world.keys, dumps, strict=True) if dump
        ]

    def fail_over(self, dice, process):
        """The replica missed a few hand-offs, and the operator may reach it first."""
        self.save()
        for _ in range(3):
            self.leave(dice, process)
            self.world.deliver_everything()
        self.lose_data(dice, process, "restart")
        dice.choice([self.resize, self.delete, self.restore])(dice, process)

    def lose_data(self, dice, _, how=None):
        world = self.world
        how = how or dice.choice(["flush", "lose the index", "restart", "restart", "restart"])
        world.change(
            ("DEL", *(world.keys[1:] if how == "lose the index" else world.keys)),
            *(self.saved if how == "restart" else ()),
        )
        if how == "restart":
            world.run_id += "+"
            for process in world.processes:
                process.requests.clear()
                process.delivered.clear()
                world.reconnect(process)
        self.promises.on_data_lost(world, is_noticed=how != "lose the index")
        if dice.random() < 0.7:
            self.restore()


class StormyWithRates(Stormy):
    """Each history keeps its rates, so that every window can be judged."""

    calls = COSTLY_CALLS
    add_rules = None

    def draw_limits(self, dice, **more):
        self.add_rules = self.add_rules or draw_rules(dice)
        limits = self.add_rules(draw_limits(dice, **more))
        return replace(limits, mode="Enforce", order=dice.choice(["Arrival", "FairShare"]))

    def arrive(self, dice, process):
        super().arrive(dice, process)
        ticket = process.tickets[-1]
        ticket.settled = dice.choice([None, draw_real_cost(dice)])
        if dice.random() < 0.03:
            process.ledger.report_overload(ticket.call.key, 1.5, self.world.now)

    def finish(self):
        super().finish()
        check_windows(self.limits, self.promises.starts)


@pytest.mark.parametrize(
    ("history", "count"),
    [(Stormy, 20), (StormyWithRates, 20), pytest.param(Stormy, 60, marks=pytest.mark.long)],
)
def test_the_promises_hold_after_every_step(shared_redis, history, count):
    run_histories(history, shared_redis.url, histories=count, rules=8)
