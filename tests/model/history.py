"""What all histories share: the calls and limits that they draw from, how they end, and how they run."""

import math
import os
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import product
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

from bulkheads import KeyOverride, Limits, PerKey, Rate
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import DONE, NEW, SENT, SET_ASIDE, Ticket
from tests.model.promises import QUEUE_TIMEOUT, Promises, check_agreement
from tests.model.world import STEP, Server, World

all_dice = st.randoms(use_true_random=True)

CALLS = [
    Call(key=key, weight=weight, priority=priority, timeout=timeout)
    for key, weight, priority, timeout in product(
        [None, None, "a", "a", "b", ""],
        [1, 1, 1, 1, 2, 3],
        [0, 0, 1, -1],
        [None, None, math.inf, math.inf, 0, 1.0005],
    )
]

COSTLY_CALLS = [
    Call(key=key, weight=weight, priority=priority, timeout=timeout, cost=cost)
    for key, weight, priority, timeout, cost in product(
        [None, "a", "a", "b", "c"],
        [1, 1, 1, 1, 2],
        [0, 0, 0, 0, 1],
        [None, math.inf, math.inf, 0, 1.0005],
        [None, {"tokens": 0}, {"tokens": 7}, {"tokens": 7}, {"tokens": 20}, {"tokens": 45, "calls": 2}],
    )
]


def draw_call(dice, calls=CALLS):
    """Now and then it is nested, in blocks that hold a slot or two."""
    call = dice.choice(calls)
    if dice.random() < 0.15:
        keys = [dice.choice([None, "a", "b"]) for _ in range(dice.choice([1, 1, 2]))]
        return call.within(len(keys), Counter(filter(None, keys)))
    return call


def draw_limits(dice, **more):
    sizes = [1, 2, 3, 3, 5, 5, 0]
    return Limits(
        max_parallelization=dice.choice(sizes),
        max_queueing=dice.choice([12, 12, 5, 3, 1, 0]),
        queue_timeout=QUEUE_TIMEOUT,
        per_key=dice.choice(
            [None, PerKey(dice.choice([1, 1, 2, 2, 3, 0]), dice.choice([None, None, 0, 1, 2]))]
        ),
        while_draining=dice.choice(["Shed", "Queue"]),
        mode=dice.choice(["Enforce"] * 11 + ["Observe"]),
        **more,
    )


def draw_rules(dice):
    """Rates, an order and keys' overrides, as a function that adds them to limits."""

    def draw_rates(chance):
        calls = Rate("calls", dice.choice([2, 3, 7, 50]), 1.0, dice.choice([None, None, 2]))
        tokens = Rate("tokens", dice.choice([40, 100, 300]), 2.0, dice.choice([None, 20, 30]))
        return [rate for rate in (calls, tokens) if dice.random() < chance]

    rates, key_rates, order = draw_rates(0.5), draw_rates(0.25), dice.choice(["Arrival", "FairShare"])
    overrides = [
        KeyOverride(
            key,
            dice.choice([None, None, 1, 3]),
            dice.choice([None, None, 2]),
            dice.choice([None, None, draw_rates(0.5)]),
            share=dice.choice([1, 2, 3]),
        )
        for key in "ab"
        if dice.random() < 0.4
    ]

    def add_to(limits):
        per_key = replace(limits.per_key or PerKey(), rates=key_rates, overrides=overrides)
        return replace(limits, rates=rates, order=order, per_key=per_key)

    return add_to


def draw_real_cost(dice):
    return {"tokens": dice.choice([0, 2, 7, 30])}


class History(RuleBasedStateMachine):
    """Races need long runs of small steps on a busy pool, which Hypothesis seldom draws by itself.

    So its rules are runs of steps, of which it draws the seed.
    """

    def __init__(self, server):
        super().__init__()
        self.limits = None
        self.promises = Promises()
        self.world = World(server, self.promises)

    def new_ticket(self, call):
        ticket = Ticket(call, None)
        ticket.arrived = self.world.now
        return ticket

    def begin_call(self, process, call):
        ticket = self.new_ticket(call)
        process.tickets.append(ticket)
        process.ledger.add([ticket], self.world.now)
        return ticket

    def end_call(self, process, ticket):
        process.tickets.remove(ticket)
        process.ledger.table.remove(ticket)

    def open_calls(self):
        for process in self.world.processes:
            process.tickets = [ticket for ticket in process.tickets if ticket.state is not DONE]
        return [(process, ticket) for process in self.world.processes for ticket in process.tickets]

    def check_at_rest(self):
        """Every call has its answer, only live processes have tickets, and no waiter could run."""
        pool, processes = self.world.pool, self.world.processes
        assert not any(ticket.state in (NEW, SENT, SET_ASIDE) for _, ticket in self.open_calls())
        assert {name[2:14] for name in pool.holders | pool.waiters} <= {process.id for process in processes}
        for process in processes:
            check_agreement(process, pool)
        self.check_no_waiter_could_run()

    def check_no_waiter_could_run(self):
        pool = self.world.pool
        # Under a rate or a pause, the comparison with a local pool shows that none waits too long.
        for name in [] if pool.is_timed else pool.members("e")[:1]:
            assert pool.totals["in_use"] + pool.tickets[name]["weight"] > pool.size

    def finish(self):
        """The last releases leave an idle pool, even if they are lost at first."""
        for process, ticket in self.open_calls():
            self.end_call(process, ticket)
        for process in self.world.processes:
            self.world.send(process)
            process.requests.clear()
        self.world.deliver_everything()
        assert all(ticket.get("reason") == "revoked" for ticket in self.world.pool.tickets.values())

    def teardown(self):
        with closing(self.world):
            # After a failure, a second one would only hide it.
            if self.limits and sys.exception() is None:
                self.finish()


def run_histories(machine, url, *, histories, rules):
    scale = int(os.environ.get("MODEL_SCALE", "1"))
    bounds = settings(
        max_examples=histories * scale,
        stateful_step_count=rules,
        deadline=None,
        phases=[Phase.generate],
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    server = Server(url)
    with (
        closing(server.link),
        patch("bulkheads.engine.ledger.BATCH_SIZE", STEP - 1),
        patch("bulkheads.pool.messages.BATCH_SIZE", STEP - 1),
    ):
        seeded = seed(int(os.environ.get("MODEL_SEED", "0")))(lambda: machine(server))
        run_state_machine_as_test(seeded, settings=bounds)
