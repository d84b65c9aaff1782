"""Calls that are under way, or begin, while the interpreter exits."""

import pytest

from tests.faults.scene import SLACK

EXITS_WITHIN = 4 + 2 * SLACK
"""One call's 2 s for an answer, and 2 s for the last releases."""

CALLS = {
    "thread": "call_in_thread(bulkhead, None)",
    "task": "asyncio.run(call_in_task(bulkhead, None))",
}


@pytest.mark.parametrize("daemon", ["takes permits", "waits in the queue"])
def test_a_log_handler_that_waits_for_a_daemon_threads_call_does_not_hang_the_exit(scene, style, daemon):
    is_waiter = daemon == "waits in the queue"
    scene.create(0 if is_waiter else 1, 5, lease=60)
    program = scene.run(f"""
        import asyncio, logging, threading, time
        from bulkheads import Bulkhead
        from tests.support.attempts import attempt, call_in_task, call_in_thread

        bulkhead, flushing = Bulkhead("pool"), threading.Event()

        def ship_logs():
            while not flushing.is_set():
                attempt(lambda: {CALLS[style]})
                flushing.wait(0.01)
            if {not is_waiter}:
                attempt(lambda: {CALLS[style]})

        class Shipper(logging.Handler):
            def flush(self):
                flushing.set()
                daemon.join()
                say("flushed")

        logging.getLogger("app").addHandler(Shipper())
        daemon = threading.Thread(target=ship_logs, daemon=True)
        daemon.start()
        while not ((status := bulkhead.status()).admitted or status.queued):
            time.sleep(0.01)
        say("exiting")
    """)
    program.hear("exiting")
    program.wait_exit(EXITS_WITHIN)
    assert "flushed" in program.said
    scene.wait_use(0, timeout=SLACK)


def test_ordinary_daemon_threads_print_no_traceback_at_exit(scene):
    scene.create(1, 10, lease=60)
    scene.pools.create("closed", 0, 10)
    program = scene.run("""
        import atexit, asyncio, threading, time

        atexit.register(time.sleep, 0.5)  # It runs after the library's, and leaves the threads time to print.
        from bulkheads import Bulkhead
        from tests.support.attempts import call_in_task, call_in_thread

        def in_thread(bulkhead):
            while True:
                call_in_thread(bulkhead, None)
                time.sleep(0.005)

        async def in_task(bulkhead):
            while True:
                await call_in_task(bulkhead, None)
                await asyncio.sleep(0.005)

        busy, closed = Bulkhead("pool"), Bulkhead("closed")
        for bulkhead in (busy, closed):
            threading.Thread(target=in_thread, args=[bulkhead], daemon=True).start()
            threading.Thread(target=asyncio.run, args=[in_task(bulkhead)], daemon=True).start()
        while closed.status().queued < 2 or busy.status().admitted < 4:
            time.sleep(0.01)
        say("exiting")
    """)
    program.hear("exiting")
    program.wait_exit(EXITS_WITHIN)
    scene.wait_use(0, timeout=SLACK)
    assert scene.pools.use("closed") == (0, 0)


@pytest.mark.parametrize(
    ("bulkhead", "before"),
    [
        ('Bulkhead("pool")', "pass"),
        ('Bulkhead("pool")', "bulkhead.acquire().release(), bulkhead.status()"),
        ("LocalBulkhead(0, 1)", "pass"),
    ],
    ids=["first call", "later call", "local waiter"],
)
def test_a_call_from_a_finalizer_at_shutdown_does_not_hang(scene, bulkhead, before):
    scene.create(1, 5, lease=60)
    program = scene.run(f"""
        import os, sys
        from bulkheads import Bulkhead, LocalBulkhead

        class Uploader:
            def __init__(self, bulkhead):
                self.bulkhead = bulkhead

            def __del__(self, write=os.write, is_finalizing=sys.is_finalizing, Exception=Exception):
                try:
                    with self.bulkhead.permit(timeout=0.3):
                        pass
                except Exception:
                    pass
                if is_finalizing():
                    write(1, b"the call ended")

        bulkhead = {bulkhead}
        {before}
        sys.uploader = Uploader(bulkhead)
        say("exiting")
    """)
    program.hear("exiting")
    program.wait_exit(EXITS_WITHIN)
    assert "the call ended" in program.log()
