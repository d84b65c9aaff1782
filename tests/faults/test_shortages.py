"""A process that cannot start a thread, or open a descriptor."""

from contextlib import suppress
from textwrap import dedent

import pytest

from tests.faults.scene import SLACK
from tests.support.waiting import wait_until

ANSWERED_WITHIN = 2
RESUMES_WITHIN = 8

PRELUDE = """
import asyncio, time
from bulkheads import Bulkhead, LocalBulkhead
from tests.support.attempts import attempt, call_in_task, call_in_thread
from tests.support.attempts import no_descriptors, no_threads, take_low_descriptors

take_low_descriptors()
run = asyncio.new_event_loop().run_until_complete

def try_calls(bulkhead, timeout=1):
    say("thread", attempt(lambda: call_in_thread(bulkhead, timeout)))
    say("task", attempt(lambda: run(call_in_task(bulkhead, timeout))))

def try_status(bulkhead):
    say("status", attempt(bulkhead.status))
    say("status_async", attempt(lambda: run(bulkhead.status_async())))

def resume(bulkhead):
    while attempt(lambda: (call_in_thread(bulkhead, 1), bulkhead.status()))[0] != "returned":
        time.sleep(0.05)
    run(call_in_task(bulkhead, 10))
    say("resumed")
"""
CALLS, STATUSES = ("thread", "task"), ("status", "status_async")

shortages = pytest.mark.parametrize("shortage", ["no_threads", "no_descriptors"])


def start(scene, source, url=None):
    program = scene.run(PRELUDE + dedent(source), url)
    program.hear("ready")
    return program


def check_answers(program, labels, outcomes, within=ANSWERED_WITHIN):
    __tracebackhide__ = True
    for label in labels:
        outcome, seconds = program.hear(label, within + 2 * SLACK)
        assert outcome in outcomes, label
        assert seconds < within + SLACK, label


@shortages
def test_a_shortage_before_the_first_call_is_at_worst_an_outage_and_service_resumes(scene, shortage):
    scene.create(1, 5)
    program = start(
        scene,
        f"""
        bulkhead = Bulkhead("pool")
        with {shortage}():
            say("ready")
            try_calls(bulkhead)
            try_status(bulkhead)
        resume(bulkhead)
        """,
    )
    check_answers(program, CALLS + STATUSES, {"returned", "unavailable"})
    program.hear("resumed", RESUMES_WITHIN)
    program.wait_exit()
    scene.wait_use(0)


@shortages
def test_a_waiter_still_times_out_in_a_shortage(scene, shortage):
    scene.create(0, 5)
    program = start(
        scene,
        f"""
        bulkhead = Bulkhead("pool")
        attempt(lambda: call_in_thread(bulkhead, 0))
        with {shortage}():
            say("ready")
            try_calls(bulkhead, 0.3)
        """,
    )
    check_answers(program, CALLS, {"timed out", "unavailable"})
    program.wait_exit()


@shortages
def test_a_local_waiter_still_times_out_in_a_shortage(scene, shortage):
    program = start(
        scene,
        f"""
        with {shortage}():
            say("ready")
            try_calls(LocalBulkhead(0, 5), 0.2)
        """,
    )
    check_answers(program, CALLS, {"timed out"}, within=0.2)
    program.wait_exit()


def test_a_holder_keeps_renewing_through_a_restart_while_no_thread_can_start(scene, redis_server):
    scene.create(2, 5, lease=30)
    program = start(
        scene,
        """
        bulkhead = Bulkhead("pool")
        with bulkhead.acquire() as permit:
            with no_threads():
                say("ready")
                cue("down")
                try_calls(bulkhead)
                cue("counted again")
                for _ in range(2):
                    expiry = time.monotonic() + permit.expires_in
                    while time.monotonic() + permit.expires_in < expiry + 0.5:
                        time.sleep(0.01)
                say("lost", permit.lost)
            resume(bulkhead)
        """,
    )
    redis_server.kill()
    program.cue("down")
    check_answers(program, CALLS, {"unavailable"})
    redis_server.start()

    def restored():
        with suppress(Exception):  # The scene's own connection has to be made again too.
            scene.restore()
            return True

    wait_until(restored)
    scene.wait_use(1, timeout=RESUMES_WITHIN)
    program.cue("counted again")
    assert program.hear("lost", RESUMES_WITHIN) is False
    program.hear("resumed", RESUMES_WITHIN)
    program.wait_exit()
    scene.wait_use(0)


def test_a_connection_that_is_cut_while_no_descriptor_is_left_is_an_outage_until_one_is(scene, proxy):
    scene.create(2, 5, lease=30)
    program = start(
        scene,
        """
        bulkhead = Bulkhead("pool")
        bulkhead.status()
        with bulkhead.acquire() as permit:
            with no_descriptors():
                say("ready")
                cue("cut")
                try_calls(bulkhead)
                try_status(bulkhead)
            resume(bulkhead)
            say("lost", permit.lost)
        """,
        proxy.url,
    )
    proxy.cut()
    program.cue("cut")
    check_answers(program, CALLS + STATUSES, {"returned", "unavailable"})
    assert program.hear("lost", RESUMES_WITHIN) is False
    program.wait_exit()
    scene.wait_use(0)


def test_a_loss_while_no_thread_can_start_is_announced_once_one_can(scene):
    scene.create(2, lease=30)
    program = start(
        scene,
        """
        announced = []
        bulkhead = Bulkhead("pool", on_lost=announced.append)
        with bulkhead.acquire() as permit:
            with no_threads():
                say("ready")
                while not permit.lost:
                    time.sleep(0.01)
                try_calls(bulkhead)
            while not announced:
                time.sleep(0.01)
            resume(bulkhead)
            say("announced", announced == [permit])
        """,
    )
    scene.revoke_oldest()
    check_answers(program, CALLS, {"returned", "unavailable"})
    assert program.hear("announced", ANSWERED_WITHIN + 2 * SLACK)
    program.wait_exit()
