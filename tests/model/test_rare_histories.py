"""Histories that matter, and that the random ones seldom reach."""

import math
from contextlib import closing
from unittest.mock import Mock

import pytest

from bulkheads import Limits
from bulkheads.waiting.call import Call
from bulkheads.waiting.ticket import HOLDING, WAITING, Ticket
from tests.model.world import Server, World


@pytest.fixture
def world(shared_redis):
    server = Server(shared_redis.url)
    with closing(server.link), closing(World(server, watcher=Mock())) as world:
        yield world


def arrive(world, process, **options):
    ticket = Ticket(Call(timeout=math.inf, **options), None)
    ticket.arrived = world.now
    process.ledger.add([ticket], world.now)
    process.tickets.append(ticket)
    world.deliver_everything([process])
    return ticket


def pass_seconds(world, seconds, heard):
    for _ in range(seconds):
        world.pass_time(1)
        world.deliver_everything(heard)


def renew_and_take_reply(world, process):
    world.send(process)
    world.deliver_request(process, process.requests.pop())
    return process.inbox.pop()


def test_a_holder_whom_a_stale_replica_displaced_as_a_waiter_is_counted_again(world):
    first, second, third = world.processes
    world.configure(Limits(1, 1), "new")
    earlier, holder = arrive(world, first), arrive(world, second)
    stale = world.change(*(("DUMP", key) for key in world.keys))
    first.ledger.table.remove(earlier)
    world.deliver_everything()

    world.change(*(("RESTORE", key, 0, dump, "REPLACE") for key, dump in zip(world.keys, stale, strict=True)))
    world.run_id = "the replica"
    for process in world.processes:
        world.reconnect(process)
    urgent = arrive(world, third, priority=1)
    arrive(world, first, priority=-1)
    pass_seconds(world, 4, world.processes)

    assert (holder.state, holder.lost, urgent.state) == (HOLDING, False, WAITING)


def test_a_shorter_lease_that_comes_in_a_late_reply_ends_the_permit_in_time(world):
    frozen, other, _ = world.processes
    world.configure(Limits(1, 1, lease=30), "new")
    holder = arrive(world, frozen)
    world.configure(Limits(1, 1, lease=5), "new")
    world.pass_time(1)
    late = renew_and_take_reply(world, frozen)
    world.pass_time(6)
    world.deliver_message(frozen, late)
    renew_and_take_reply(world, frozen)

    heir = arrive(world, other)
    pass_seconds(world, 7, [other])

    assert heir.state is HOLDING
    assert holder.lost


def test_a_hint_that_follows_a_lost_one_does_not_hide_the_loss(world):
    holding, waiting, _ = world.processes
    world.configure(Limits(2, 2), "new")
    holders = [arrive(world, holding) for _ in range(2)]
    waiters = [arrive(world, waiting) for _ in range(2)]
    for holder in holders:
        holding.ledger.table.remove(holder)
        world.deliver_everything([holding])

    del waiting.inbox[0]
    world.deliver_everything()

    assert [waiter.state for waiter in waiters] == [HOLDING, HOLDING]
