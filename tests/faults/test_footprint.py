"""Connections, threads and memory do not grow with callers, waiters, bulkheads or time."""

import time

import pytest

from bulkheads import Limits
from bulkheads.pool.admin import ABSENT, Change
from tests.faults.scene import stays
from tests.support.cluster import Cluster
from tests.support.waiting import wait_until

CROWD = """
    import asyncio, gc, sys, threading
    from bulkheads import Bulkhead

    bulkheads = [Bulkhead(name) for name in {names}]

    async def work(bulkhead, number, go):
        async with bulkhead.permit(key=number if number % 2 else None):
            await go.wait()

    async def main():
        blocks = []
        for turn in range(4):
            go, numbers = asyncio.Event(), range(turn * {calls}, (turn + 1) * {calls})
            calls = asyncio.gather(*[work(bulkheads[n % len(bulkheads)], n, go) for n in numbers])
            if turn == 0:
                while not is_cued("count"):
                    await asyncio.sleep(0.05)
                for bulkhead in bulkheads[:30]:
                    bulkhead.status()
                say("extra threads", threading.active_count() - 1)
            go.set()
            await calls
            del calls
            await asyncio.sleep(0.3)
            gc.collect()
            blocks.append(sys.getallocatedblocks())
        say("growth", blocks[-1] - blocks[1])

    asyncio.run(main())
    cue("exit")
"""


def check_footprint(program, nodes):
    program.cue("count")
    assert program.hear("extra threads") <= 3
    # One object kept for each call would be thousands.
    assert program.hear("growth", 90) < 1000
    for node in nodes:
        assert 1 <= node.call("CLIENT", "LIST").count("name=measured ") <= 2


def test_10000_waiters_in_one_process(scene, redis_server):
    scene.create(200, 10_000, lease=30)
    program = scene.run(CROWD.format(names=["pool"], calls=10_200), f"{scene.url}?client_name=measured")
    scene.wait_use(200, 10_000, timeout=60)
    check_footprint(program, [redis_server])
    scene.wait_use(0)


@pytest.mark.long
def test_1000_bulkheads_in_one_process_over_a_cluster(stage, scene_at, tmp_path):
    cluster = stage(Cluster(tmp_path))
    scene = scene_at(cluster.cluster_url)
    names = [f"{scene.pools.namespace}/pool-{number}" for number in range(1000)]
    admin = scene.pools.admin
    admin.write_all([Change(name, Limits(1, 1), revision=ABSENT, intent="new") for name in names])

    def uses():
        return {(pool.status.in_use, pool.status.queued) for pool in admin.inspect_all(names).values()}

    program = scene.run(CROWD.format(names=names, calls=2000), f"{scene.url}?client_name=measured")
    wait_until(lambda: uses() == {(1, 1)}, 60, program.log, interval=0.5)
    check_footprint(program, cluster.nodes)
    wait_until(lambda: uses() == {(0, 0)}, interval=0.5)


def test_importing_and_declaring_start_no_thread_and_open_no_connection(scene, proxy):
    program = scene.run(
        """
        import os, threading
        from bulkheads import Bulkhead, Client, LocalBulkhead

        bulkhead = Bulkhead("pool", when_unavailable=LocalBulkhead(1))
        bulkhead.guard(lambda: None), bulkhead.permit(), Client(os.environ["BULKHEADS_REDIS_URL"])
        say("threads", threading.active_count())
        """,
        proxy.url,
    )
    program.wait_exit()
    assert (program.said["threads"], proxy.accepted) == (1, 0)


@pytest.mark.parametrize("held", [0, 50])
def test_an_idle_client_is_silent_and_a_busy_one_renews_all_its_permits_once_a_second(
    scene, redis_server, held
):
    scene.create(60)
    bulkhead = scene.connect()
    bulkhead.acquire().release()
    permits = [bulkhead.acquire() for _ in range(held)]
    scene.wait_use(held)

    with redis_server.client() as watcher:

        def commands():
            counts = watcher.info("commandstats")
            return counts["cmdstat_evalsha"]["calls"], counts.get("cmdstat_ping")

        before, began = commands(), time.monotonic()
        stays(lambda: held or commands() == before, 3)
        assert bool(held) <= commands()[0] - before[0] <= time.monotonic() - began + 1
    for permit in permits:
        permit.release()
