"""Exit, fork, multiprocessing and gevent. A lease of a minute shows that no expiry does the work."""

import os
import signal
import time
from contextlib import suppress

import pytest

from tests.faults.scene import LEASE, SLACK, stays
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until


@pytest.mark.parametrize("callers", [1, 40])
def test_os_exit_straight_after_a_block_loses_no_release(scene, style, callers):
    scene.create(callers, lease=60)
    scene.run(f"""
        import asyncio, os, threading
        from concurrent.futures import ThreadPoolExecutor
        from bulkheads import Bulkhead

        bulkhead = Bulkhead("pool")

        def in_thread(together):
            with bulkhead.permit():
                together.wait()

        async def in_task(together):
            async with bulkhead.permit():
                await together.wait()

        async def main():
            together = asyncio.Barrier({callers})
            await asyncio.gather(*[in_task(together) for _ in range({callers})])
            os._exit(0)

        if {style == "task"}:
            asyncio.run(main())
        list(ThreadPoolExecutor({callers}).map(in_thread, [threading.Barrier({callers})] * {callers}))
        os._exit(0)
    """).wait_exit()
    scene.wait_use(0)
    assert scene.status.admitted == callers


@pytest.mark.parametrize("redis_answers", [True, False])
def test_exit_gives_back_permits_and_places_and_never_hangs(scene, redis_server, redis_answers):
    scene.create(2, 5, lease=60)
    program = scene.run("""
        import threading
        from bulkheads import Bulkhead

        def work():
            with Bulkhead("pool").permit():
                cue("never")

        permit = Bulkhead("pool").acquire()
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        cue("exit")
    """)
    scene.wait_use(2, 2, timeout=30)
    if not redis_answers:
        redis_server.freeze()
    program.cue("exit")
    program.wait_exit(2 + 2 * SLACK)
    redis_server.thaw()
    scene.wait_use(0)


def test_threads_and_exit_handlers_that_outlive_the_main_function_still_get_permits(scene):
    scene.create(1, lease=60)
    program = scene.run("""
        import atexit, threading

        def work(label):
            with Bulkhead("pool").permit() as permit:
                say(label, permit.counted)

        atexit.register(work, "handler")
        from bulkheads import Bulkhead

        work("main")
        threading.Thread(target=lambda: (threading.main_thread().join(), work("thread"))).start()
    """)
    program.wait_exit()
    assert program.said == {"main": True, "thread": True, "handler": True}
    scene.wait_use(0)


@pytest.mark.long
def test_a_forked_child_keeps_its_own_permit_and_does_not_renew_its_dead_parents(scene):
    scene.create(3, 1)
    program = scene.run("""
        import os
        from bulkheads import Bulkhead

        bulkhead = Bulkhead("pool")
        bulkhead.status()
        with bulkhead.permit(weight=2):
            if os.fork() == 0:
                with bulkhead.permit() as permit:
                    say("child", os.getpid())
                    cue("release")
                    say("child's view", [permit.lost, bulkhead.status().in_use])
                os._exit(0)
            cue("never")
    """)
    child = program.hear("child")
    try:
        began = time.monotonic()
        assert scene.use == (3, 0)
        program.kill()
        scene.wait_use(1, timeout=LEASE + SLACK)
        stays(lambda: scene.use == (1, 0), began + 3 * LEASE - time.monotonic())
        program.cue("release")
        assert program.hear("child's view") == [False, 1]
        scene.wait_use(0)
    except BaseException:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        raise


def test_a_forked_child_that_leaves_its_parents_block_and_exits_frees_nothing(scene):
    scene.create(2, lease=60)
    program = scene.run("""
        import os, sys
        from bulkheads import Bulkhead

        bulkhead = Bulkhead("pool")
        kept = bulkhead.acquire()
        with bulkhead.permit() as permit:
            if os.fork() == 0:
                kept.release()
                sys.exit()
            say("child's status", os.wait()[1])
            cue("release")
            say("lost", permit.lost or kept.lost)
    """)
    assert program.hear("child's status") == 0
    stays(lambda: scene.use == (2, 0), 1.2)
    program.cue("release")
    assert program.hear("lost") is False
    program.wait_exit()
    scene.wait_use(0)


@pytest.mark.parametrize("tls", [False, True])
def test_a_first_call_imports_nothing_whose_lock_a_forked_child_could_inherit(stage, scene_at, tmp_path, tls):
    scene = scene_at(stage(RedisServer(tmp_path / "redis", tls=tls)).url)
    scene.create(1)
    program = scene.run("""
        import sys
        from bulkheads import Bulkhead

        before, bulkhead = set(sys.modules), Bulkhead("pool")
        with bulkhead.permit(key="a"):
            bulkhead.status()
        say("imported", sorted(set(sys.modules) - before))
    """)
    assert program.hear("imported") == []


def test_forking_while_other_threads_use_the_client_hangs_no_child(scene):
    scene.create(100, lease=60)
    program = scene.run("""
        import os, signal, threading
        from bulkheads import Bulkhead

        bulkhead, stop = Bulkhead("pool"), threading.Event()

        def work():
            with bulkhead.permit():
                bulkhead.status()

        def keep_working():
            while not stop.is_set():
                work()

        threads = [threading.Thread(target=keep_working) for _ in range(3)]
        for thread in threads:
            thread.start()
        statuses = set()
        for _ in range(20):
            if os.fork() == 0:
                signal.alarm(20)
                work()
                os._exit(0)
            statuses.add(os.wait()[1])
        stop.set()
        say("statuses", list(statuses))
    """)
    assert program.hear("statuses", 60) == [0]
    program.wait_exit()
    scene.wait_use(0)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_share_the_cap_and_release_at_exit(scene, method):
    scene.create(3, 10, lease=60)
    program = scene.run(f"""
        import multiprocessing, time
        from bulkheads import Bulkhead

        bulkhead, kept = Bulkhead("pool"), []

        def work(running, peak, together):
            together.wait()
            for _ in range(10):
                with bulkhead.permit():
                    with running.get_lock():
                        running.value += 1
                        peak.value = max(peak.value, running.value)
                    time.sleep(0.02)
                    with running.get_lock():
                        running.value -= 1
            kept.append(bulkhead.acquire())

        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            shared = context.Value("i"), context.Value("i"), context.Barrier(3)
            with bulkhead.permit():
                children = [context.Process(target=work, args=shared) for _ in range(3)]
                for child in children:
                    child.start()
                for child in children:
                    child.join()
                say("result", [shared[1].value, [child.exitcode for child in children]])
                cue("exit")
    """)
    assert program.hear("result", 60) == [2, [0, 0, 0]]
    scene.wait_use(1)
    program.cue("exit")
    program.wait_exit()


@pytest.mark.parametrize("patched", ["before the import", "after the import"])
def test_greenlets_share_the_cap_keep_their_lease_and_survive_a_fork(scene, patched):
    scene.create(3, 100)
    program = scene.run(f"""
        if {patched == "after the import"}:
            import bulkheads
        from gevent import monkey
        monkey.patch_all()
        import gevent, os
        from bulkheads import Bulkhead

        bulkhead, running, seen = Bulkhead("pool"), set(), []

        def work(number):
            with bulkhead.permit():
                running.add(number)
                seen.append(len(running))
                gevent.sleep(0.01)
                running.remove(number)

        with bulkhead.permit() as permit:
            gevent.joinall([gevent.spawn(work, number) for number in range(50)], raise_error=True)
            say("calls and peak", [len(seen), max(seen)])
            with bulkhead.permit(weight=2):
                killed = gevent.spawn(work, "killed")
                while not bulkhead.status().queued:
                    gevent.sleep(0.01)
                killed.kill()
            if os.fork() == 0:
                work("child")
                gevent.sleep(0.3)  # The parent's greenlets live on here, and their timers fall due.
                os._exit(0)
            say("child's status", os.waitpid(-1, 0)[1])
            gevent.sleep({LEASE + 1})
            say("view", [permit.lost, bulkhead.status().in_use, len(seen)])
        kept = bulkhead.acquire()
    """)
    assert program.hear("calls and peak") == [50, 2]
    assert program.hear("child's status") == 0
    assert program.hear("view") == [False, 1, 50]
    program.wait_exit()
    scene.wait_use(0, timeout=SLACK)


def test_closing_a_client_ends_its_permits_and_waiters_and_a_later_call_connects_again(scene, redis_server):
    scene.create(1, 1, lease=60)
    bulkhead = scene.connect(when_unavailable="allow")
    holder, waiter = scene.hold(bulkhead), scene.queue(bulkhead)
    bulkhead.status()
    bulkhead._client.close()
    assert holder.permit.lost
    assert "closed" in str(waiter.wait_error())
    scene.wait_use(0)
    # What is left is the scene's own connection, and the one that asks.
    wait_until(lambda: redis_server.info("clients")["connected_clients"] == 2)
    assert scene.hold(bulkhead).permit.counted
