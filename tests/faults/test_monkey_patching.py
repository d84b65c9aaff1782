"""gevent and eventlet, whenever and however they patch the standard library."""

import json
import time
from textwrap import dedent

import pytest

from bulkheads_operator.sandbox.ports import HOST
from tests.faults.scene import SLACK
from tests.integrations.web.servers import serving

SIZE = 3
TIMEOUT = 0.3

IMPORT = "from bulkheads import Bulkhead, BulkheadTimeoutError; bulkhead = Bulkhead('pool')"
FIRST_CALL = "bulkhead.acquire().release(); bulkhead.status()"
GEVENT = "import gevent as green, gevent.monkey; green.monkey.patch_all()"
GEVENT_BUT_THREADS = "import gevent as green, gevent.monkey; green.monkey.patch_all(thread=False)"
EVENTLET = "import eventlet as green; green.monkey_patch()"

ORDERS = {
    "gevent before the import": [GEVENT, IMPORT],
    "gevent after the import": [IMPORT, GEVENT],
    "gevent after the first call": [IMPORT, FIRST_CALL, GEVENT],
    "gevent with real threads": [GEVENT_BUT_THREADS, IMPORT],
    "eventlet before the import": [EVENTLET, IMPORT],
    "eventlet after the import": [IMPORT, EVENTLET],
}

EXERCISE = f"""
import time

def together(function, count):
    greenlets = [green.spawn(function) for _ in range(count)]
    return [each.get() if green.__name__ == "gevent" else each.wait() for each in greenlets]

def exercise():
    running, seen = [], []

    def work():
        with bulkhead.permit() as permit:
            running.append(permit)
            seen.append(len(running))
            green.sleep(0.01)
            while max(seen) < {SIZE}:
                green.sleep(0.01)
            running.remove(permit)

    def time_out():
        began = time.monotonic()
        try:
            bulkhead.acquire(timeout={TIMEOUT})
        except BulkheadTimeoutError:
            return time.monotonic() - began

    together(work, 20)
    with bulkhead.acquire(weight={SIZE}):
        waits = together(time_out, 10)
        in_use = together(lambda: bulkhead.status().in_use, 5)
    return {{"calls": len(seen), "peak": max(seen), "waits": waits, "in use": in_use}}
"""


def check(result):
    waits = result.pop("waits")
    assert result == {"calls": 20, "peak": SIZE, "in use": [SIZE] * 5}
    assert TIMEOUT <= min(waits) <= max(waits) < TIMEOUT + SLACK


@pytest.mark.parametrize("order", ORDERS)
def test_greenlets_share_the_cap_time_out_on_time_and_let_the_process_exit(scene, order):
    scene.create(SIZE, 100, lease=60)
    ending = ['say("ready")', 'say("result", exercise())', "kept = bulkhead.acquire()"]
    program = scene.run("\n".join([*ORDERS[order], EXERCISE, *ending]))
    program.hear("ready")
    check(program.hear("result", 10))
    program.wait_exit(2 + 2 * SLACK)
    scene.wait_use(0, timeout=SLACK)


def gunicorn(app, port):
    options = ["--worker-class", "gevent", "--preload", "--graceful-timeout", "7"]
    return ["gunicorn", app, "--bind", f"{HOST}:{port}", *options]


def test_gunicorns_gevent_worker_serves_an_app_that_made_a_call_before_the_fork(scene, tmp_path):
    scene.create(SIZE, 100, lease=60)
    application = """
        import gevent as green, json

        def application(environ, start_response):
            result = None if environ["PATH_INFO"] == "/healthz" else exercise()
            start_response("200 OK", [])
            return [json.dumps(result).encode()]
    """
    (tmp_path / "app.py").write_text("\n".join([IMPORT, FIRST_CALL, EXERCISE, dedent(application)]))
    with serving(gunicorn, "app:application", tmp_path / "server", scene.pools.env, tmp_path) as site:
        request = site.send("/exercise")
        request.sock.settimeout(10)
        check(json.load(request.getresponse()))
        stopped = time.monotonic()
    assert time.monotonic() - stopped < 2 + 2 * SLACK
    assert site.process.returncode == 0
    assert "Traceback" not in site.process.log()
