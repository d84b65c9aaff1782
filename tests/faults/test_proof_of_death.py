"""Slots come back early when a process of the same host can prove that their holder died, and only then.

There is no operator, and the lease is 30 s.
"""

import os
import signal
import subprocess
import sys
import time
from textwrap import dedent

import pytest

from bulkheads_operator.sandbox import Process
from bulkheads_operator.sandbox.ports import HOST
from tests.cli.conftest import Witness
from tests.faults.scene import SLACK, stays
from tests.integrations.web.servers import serving
from tests.support.scripted import ScriptedProcess
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the proof is read from /proc")

BACK_WITHIN = 5
UNSHARE = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]

HOLDER = """
    from bulkheads import Bulkhead

    with Bulkhead("pool").permit():
        say("holding")
        cue("release")
"""


@pytest.fixture
def run_elsewhere(scene, stage, tmp_path):
    """Like `scene.run`, in another pid namespace, as in another container."""
    try:
        subprocess.run([*UNSHARE, "true"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("this user cannot make a pid namespace")

    def run(source):
        program = ScriptedProcess(tmp_path / "elsewhere", source, scene.pools.env)
        program.command[:0] = UNSHARE
        return stage(program)

    return run


def start_holder(scene, queue=5, run=None):
    scene.create(1, queue, lease=30)
    holder = (run or scene.run)(HOLDER)
    holder.hear("holding")
    return holder


@pytest.mark.parametrize("remains", ["reaped", "zombie"])
def test_a_waiter_of_the_same_host_gets_the_slot_of_a_killed_holder(scene, remains):
    holder = start_holder(scene)
    waiter = scene.queue(scene.connect())
    if remains == "reaped":
        holder.kill()
    else:
        os.kill(holder.pid, signal.SIGKILL)
    waiter.wait_running(BACK_WITHIN + SLACK)
    assert scene.use == (1, 0)


def test_an_idle_process_of_the_same_host_proves_the_death_for_a_waiter_elsewhere(scene, run_elsewhere):
    scene.create(1, 5, lease=30)
    scene.hold(scene.connect()).finish()
    holder = scene.run(HOLDER)
    holder.hear("holding")
    waiter = run_elsewhere(HOLDER)
    scene.wait_use(1, 1, timeout=30)
    holder.kill()
    waiter.hear("holding", BACK_WITHIN + SLACK)


def test_the_very_first_call_of_a_later_process_gets_the_slot_of_a_killed_holder(scene):
    start_holder(scene, queue=0).kill()
    time.sleep(3)  # Nobody looks at the pool meanwhile.
    assert scene.hold(scene.connect()).permit.counted


def test_a_frozen_holder_is_not_taken_for_dead(scene):
    holder = start_holder(scene)
    waiter = scene.queue(scene.connect())
    holder.freeze()
    stays(lambda: waiter.waiting, BACK_WITHIN)
    holder.thaw()
    holder.cue("release")
    waiter.wait_running()


def test_a_silent_holder_in_another_pid_namespace_is_not_taken_for_dead(scene, proxy, run_elsewhere):
    scene.pools.env["BULKHEADS_REDIS_URL"] = proxy.url
    start_holder(scene, run=run_elsewhere)
    waiter = scene.queue(scene.connect())
    proxy.refuse()
    proxy.cut()
    stays(lambda: waiter.waiting, BACK_WITHIN)


def test_a_killed_run_command_keeps_its_slot_until_its_program_is_gone(scene, stage, tmp_path):
    scene.create(1, 5, lease=30)
    grace, witness = 4, Witness(tmp_path / "witness")
    script = witness.script("trap '' TERM; ready; exec sleep 30")
    command = [sys.executable, "-m", "bulkheads", "run", "pool", "--grace", str(grace), *script]
    run = stage(Process("run", command, tmp_path / "run", env=scene.pools.env))
    try:
        witness.wait_ready()
        waiter = scene.queue(scene.connect())
        run.kill()
        wait_until(lambda: not waiter.waiting or witness.all_dead(), grace + SLACK)
        assert witness.all_dead()
        waiter.wait_running(BACK_WITHIN + SLACK)
    finally:
        witness.close()


def test_the_slot_of_a_killed_gunicorn_worker_comes_back(scene, tmp_path):
    scene.create(1, 5, lease=30)
    application = """
        import os, pathlib, time
        from bulkheads import Bulkhead

        bulkhead = Bulkhead("pool")
        bulkhead.acquire().release()

        def application(environ, start_response):
            if environ["PATH_INFO"] == "/hold":
                with bulkhead.permit():
                    pathlib.Path(f"{os.getpid()}.holder").touch()
                    time.sleep(30)
            start_response("200 OK", [])
            return []
    """
    (tmp_path / "app.py").write_text(dedent(application))

    def gunicorn(app, port):
        return ["gunicorn", app, "--bind", f"{HOST}:{port}", "--preload", "--graceful-timeout", "2"]

    with serving(gunicorn, "app:application", tmp_path / "server", scene.pools.env, tmp_path) as site:
        site.send("/hold")
        (holder,) = wait_until(lambda: list(site.process.directory.glob("*.holder")))
        os.kill(int(holder.stem), signal.SIGKILL)
        # Only the master, which has been idle since the import, is left to prove it.
        scene.wait_use(0, timeout=BACK_WITHIN + SLACK)


def test_the_slot_of_a_killed_celery_child_comes_back(scene):
    scene.create(1, 5, lease=30)
    worker = scene.run("""
        import os, time
        from celery import Celery
        from bulkheads import Bulkhead

        app, bulkhead = Celery(broker=os.environ["BULKHEADS_REDIS_URL"]), Bulkhead("pool")

        @app.task(name="hold")
        def hold():
            with bulkhead.permit():
                say("child", os.getpid())
                time.sleep(30)

        hold.delay()
        app.worker_main(["worker", "--pool=prefork", "--concurrency=1", "--without-mingle"])
    """)
    try:
        child = worker.hear("child")
        waiter = scene.queue(scene.connect())
        os.kill(child, signal.SIGKILL)
        waiter.wait_running(BACK_WITHIN + SLACK)
    finally:
        worker.stop()
