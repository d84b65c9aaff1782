"""What a dead or stalled process costs the others. A lease of 30 s shows that no expiry does the work."""

import signal
import time
from contextlib import suppress

import pytest

from bulkheads import BulkheadRejectedError
from tests.faults.scene import SLACK, STYLES, stays
from tests.support.waiting import wait_until

SIZE = 10
STRANDED_BY_DEATH = 1
STRANDED_BY_STALL = 3
BACK_IN_USE_WITHIN = 2


class Victim:
    """A process with one caller for each of `styles`, which arrive in order and hold for ever."""

    def __init__(self, scene, proxy, styles, weight=1):
        self._proxy = proxy
        self.program = scene.run(
            f"""
            import asyncio, threading
            from bulkheads import Bulkhead

            bulkhead = Bulkhead("pool")

            def in_thread(number):
                with bulkhead.permit(weight={weight}):
                    say(f"began {{number}}", number)
                    threading.Event().wait()

            async def in_task(number):
                async with bulkhead.permit(weight={weight}):
                    say(f"began {{number}}", number)
                    await asyncio.Event().wait()

            async def arrivals():
                status = await bulkhead.status_async()
                return status.admitted + status.queued

            async def main():
                tasks = []
                for number, style in enumerate({styles!r}):
                    before = await arrivals()
                    if style == "task":
                        tasks.append(asyncio.create_task(in_task(number)))
                    else:
                        threading.Thread(target=in_thread, args=[number], daemon=True).start()
                    while await arrivals() == before:
                        await asyncio.sleep(0.002)
                say("arrived")
                while not is_cued("block"):
                    await asyncio.sleep(0.01)
                say("blocked")
                cue("unblock")
                await asyncio.Event().wait()

            asyncio.run(main())
            """,
            proxy.url,
        )
        self.program.hear("arrived")

    @property
    def began(self):
        return sorted(number for label, number in self.program.said.items() if label.startswith("began"))

    def stall(self, how):
        """Returns what ends the stall."""
        if how == "frozen":
            self.program.freeze()
            return self.program.thaw
        if how == "cut off":
            self._proxy.black_hole()
            return self._proxy.heal
        self.program.cue("block")
        self.program.hear("blocked")
        return lambda: self.program.cue("unblock")

    def die(self, how):
        if how == "on another host":
            # All that shows of such a death is that the connections close: its pid proves nothing.
            self.program.freeze()
            self._proxy.cut()
        else:
            self.program.send_signal(signal.Signals[how])
            wait_until(lambda: not self.program.running)
        wait_until(lambda: self._proxy.connections() == 0)


def fill(scene, freed, slots=SIZE):
    """Create a pool with no free slot, and return what frees `slots` of them."""
    if freed == "by growth":
        scene.create(0, 100, lease=30)
        return lambda: scene.pools.resize("pool", max_parallelization=slots)
    scene.create(slots, 100, lease=30)
    bulkhead = scene.connect()
    weights = [slots] if freed == "at once" else [1] * slots
    permits = [bulkhead.acquire(weight=weight) for weight in weights]
    return lambda: [permit.release() for permit in permits]


def queue_survivors(scene, count=SIZE):
    bulkhead = scene.connect()
    return [scene.queue(bulkhead, "thread") for _ in range(count)]


def wait_running(scene, slots, timeout):
    __tracebackhide__ = True
    witness = scene.witness
    wait_until(lambda: witness.running >= slots, timeout, lambda: f"{slots} to run, not {witness.running}")


@pytest.mark.parametrize(
    ("how", "freed"),
    [
        ("SIGTERM", "one by one"),
        ("SIGKILL", "at once"),
        ("on another host", "one by one"),
        ("on another host", "by growth"),
    ],
)
def test_the_waiters_of_a_dead_process_strand_at_most_one_slot(scene, proxy, how, freed):
    free = fill(scene, freed)
    victim = Victim(scene, proxy, STYLES * 6)
    queue_survivors(scene)
    victim.die(how)
    free()
    wait_running(scene, SIZE - STRANDED_BY_DEATH, SLACK)


def test_the_heavy_waiter_of_a_dead_process_holds_up_nobody(scene, proxy):
    scene.create(SIZE, 100, lease=30)
    bulkhead = scene.connect()
    scene.hold(bulkhead)
    victim = Victim(scene, proxy, ["thread"], weight=SIZE)
    queue_survivors(scene, SIZE - 1)
    victim.die("on another host")
    # Sooner than its silence would tell, which takes at least 2 s.
    scene.wait_use(SIZE, timeout=0.25 + SLACK)
    wait_running(scene, SIZE, SLACK)


BLOCKS_BEFORE_CLAIMING = """
import asyncio
from bulkheads import Bulkhead

bulkhead = Bulkhead("pool")

async def call():
    async with bulkhead.permit(timeout=0):
        pass

async def main():
    await asyncio.gather(call(), call())
    calls = [asyncio.create_task(call()) for _ in range(10)]
    await asyncio.sleep(0)  # They arrive,
    await asyncio.sleep(0)  # and their batch is sent.
    cue("unblock")
    say("errors", [repr(error) for error in await asyncio.gather(*calls, return_exceptions=True) if error])

asyncio.run(main())
"""


@pytest.mark.parametrize(("size", "queue"), [(SIZE, 0), (SIZE, 100), (SIZE + 1, 0)])
def test_a_blocked_loop_gives_way_to_callers_that_do_not_queue(scene, size, queue):
    scene.create(size, queue, lease=30)
    program = scene.run(BLOCKS_BEFORE_CLAIMING)
    scene.wait_use(SIZE)
    bulkhead = scene.connect()

    def has_run():
        with suppress(BulkheadRejectedError), bulkhead.permit(timeout=0, weight=size - STRANDED_BY_STALL):
            return True

    wait_until(has_run, BACK_IN_USE_WITHIN + SLACK, interval=0.1)
    program.cue("unblock")
    assert program.hear("errors") == []


def test_a_blocked_loop_leaves_room_for_a_caller_that_tries_only_once(scene):
    scene.create(SIZE, 0, lease=30)
    scene.run(BLOCKS_BEFORE_CLAIMING)
    scene.wait_use(SIZE)
    wait_until(lambda: scene.use[0] <= STRANDED_BY_STALL, BACK_IN_USE_WITHIN + SLACK)


def test_terminating_a_busy_process_leaves_the_others_all_but_its_running_bodies_and_one_slot(scene):
    scene.create(SIZE, 100, lease=30)
    program = scene.run("""
        import threading, time
        from bulkheads import Bulkhead

        bulkhead = Bulkhead("pool")

        def work(number):
            while True:
                with bulkhead.permit():
                    say(f"running {number}", True)
                    time.sleep(0.05)
                    say(f"running {number}", False)

        for number in range(16):
            threading.Thread(target=work, args=[number]).start()
    """)
    wait_until(lambda: len(program.said) == 16, 30)
    bulkhead = scene.connect()
    early = [scene.hold(bulkhead, "thread") for _ in range(7)]
    program.send_signal(signal.SIGTERM)
    wait_until(lambda: not program.running)
    for caller in early:
        caller.finish()
    for _ in range(SIZE):
        scene.call(bulkhead, "thread")
    interrupted = sum(program.said.values())
    wait_running(scene, SIZE - interrupted - STRANDED_BY_DEATH, BACK_IN_USE_WITHIN + SLACK)
    assert scene.witness.peak <= SIZE


@pytest.mark.parametrize(
    ("how", "freed", "weight"),
    [
        ("frozen", "one by one", 1),
        ("frozen", "by growth", 1),
        ("frozen", "at once", 4),
        ("cut off", "at once", 1),
        ("cut off", "one by one", 2),
        ("loop blocked", "one by one", 1),
        ("loop blocked", "by growth", 2),
    ],
)
def test_the_waiters_of_a_stalled_process_strand_at_most_three_slots(scene, proxy, how, freed, weight):
    free = fill(scene, freed)
    victim = Victim(scene, proxy, ["task"] * 12 if how == "loop blocked" else STYLES * 6, weight)
    queue_survivors(scene)
    victim.stall(how)
    free()
    wait_running(scene, SIZE - STRANDED_BY_STALL, BACK_IN_USE_WITHIN + SLACK)
    assert victim.began == []


def test_a_blocked_loop_does_not_starve_the_threads_of_its_own_process(scene, proxy):
    free = fill(scene, "one by one")
    victim = Victim(scene, proxy, ["task"] * 12 + ["thread"] * SIZE)
    victim.stall("loop blocked")
    free()
    wait_until(
        lambda: len(victim.began) >= SIZE - STRANDED_BY_STALL,
        BACK_IN_USE_WITHIN + SLACK,
        lambda: f"more threads to run than {victim.began}",
    )


@pytest.mark.parametrize("how", ["frozen", "cut off", "loop blocked"])
def test_a_process_that_was_passed_over_keeps_its_places_and_the_cap_holds_when_it_is_back(scene, proxy, how):
    slots, waiters = 5, 6
    free = fill(scene, "at once", slots)
    victim = Victim(scene, proxy, ["task"] * waiters)
    queue_survivors(scene, 8)
    come_back = victim.stall(how)
    free()
    wait_running(scene, slots - STRANDED_BY_STALL, BACK_IN_USE_WITHIN + SLACK)
    come_back()

    def running():
        return len(victim.began) + scene.witness.running

    stays(lambda: running() <= slots, 1 + SLACK)  # Its next renewal tells the pool that it is back.
    wait_until(lambda: running() == slots)
    overtakers = scene.witness.running
    for size in range(slots + 1, overtakers + waiters + 1):
        scene.pools.resize("pool", max_parallelization=size)
        wait_until(lambda size=size: running() >= size)
        assert (victim.began, scene.witness.running) == (list(range(size - overtakers)), overtakers)


@pytest.mark.parametrize("freed", ["at once", "one by one", "by growth"])
def test_healthy_processes_are_served_in_strict_order_however_many_slots_come_free(scene, freed):
    free = fill(scene, freed)
    first, second = scene.connect(), scene.connect()
    served = [scene.queue(bulkhead) for bulkhead in [first] * 8 + [second, first]]
    later = [scene.queue(bulkhead) for bulkhead in [second] * 4 + [first]]
    began = time.monotonic()
    free()
    wait_running(scene, SIZE, 15)
    assert [caller.waiting for caller in served + later] == [False] * SIZE + [True] * len(later)
    assert max(caller.began for caller in served) - began < SLACK
