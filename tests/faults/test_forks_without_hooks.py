"""A fork made in C, which runs none of Python's at-fork hooks."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pytest

from bulkheads_operator.sandbox import Process
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from tests.faults.scene import SLACK, stays
from tests.integrations.web.servers import Site

APP = """
import json, os, time
from bulkheads import Bulkhead

pool, other = Bulkhead("pool"), Bulkhead("other")
{at_import}

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)

def hold():
    with pool.permit(timeout=30):
        wait_for("release")
    return os.getpid()

def read_statuses(bulkhead, mine, theirs):
    open(mine, "w").close()
    wait_for(theirs)
    return sorted({{bulkhead.status().max_parallelization for _ in range(100)}})

ROUTES = {{
    "/healthz": os.getpid,
    "/hold": hold,
    "/pool": lambda: read_statuses(pool, "pool.began", "other.began"),
    "/other": lambda: read_statuses(other, "other.began", "pool.began"),
}}

def application(environ, start_response):
    try:
        result = ROUTES[environ["PATH_INFO"]]()
    except Exception as error:
        result = repr(error)
    start_response("200 OK", [])
    return [json.dumps(result).encode()]
"""


@contextmanager
def uwsgi(scene, directory, at_import):
    directory.mkdir()
    (directory / "app.py").write_text(APP.format(at_import=at_import))
    with reserved_port() as port:
        site = Site(port)
        command = [
            Path(sys.executable).with_name("uwsgi"),
            *("--http-socket", f"{HOST}:{port}", "--wsgi-file", "app.py", "--virtualenv", sys.prefix),
            *("--master", "--processes", "2", "--need-app"),
            *("--die-on-term", "--no-orphans", "--reload-mercy", "2", "--worker-reload-mercy", "2"),
        ]
        with Process("uwsgi", command, directory, env=scene.pools.env, is_ready=site.is_up) as server:
            try:
                yield site
            finally:
                site.hang_up()
                server.stop()


def answers(connections):
    for connection in connections:
        connection.sock.settimeout(10)
    return [json.load(connection.getresponse()) for connection in connections]


@pytest.mark.parametrize("at_import", ["pool.acquire().release()", "pool.wait_ready(10)"])
def test_uwsgi_workers_share_the_cap_and_each_hears_its_own_replies(scene, tmp_path, at_import):
    scene.create(1, 5, lease=30)
    scene.pools.create("other", 7)
    directory = tmp_path / "uwsgi"
    with uwsgi(scene, directory, at_import) as site:
        requests = [site.send("/hold"), site.send("/hold")]
        scene.wait_use(1, 1, timeout=10)
        (directory / "release").touch()
        first, second = answers(requests)
        assert (type(first), type(second)) == (int, int)
        assert first != second
        assert answers([site.send("/pool"), site.send("/other")]) == [[1], [7]]
        scene.wait_use(0)


FORK = """
import asyncio, ctypes, os, signal, sys, time
from bulkheads import Bulkhead

bulkhead = Bulkhead("pool")

def fork():
    time.sleep(0.1)  # Nothing repairs the child's GIL, so no other thread may be asking for it.
    pid = ctypes.PyDLL(None).fork()
    if pid == 0:
        signal.alarm(10)
    return pid
"""


def test_a_child_that_leaves_its_parents_block_and_exits_frees_nothing(scene, proxy):
    scene.create(3, lease=60)
    source = """
        kept, dropped = bulkhead.acquire(), bulkhead.acquire()
        with bulkhead.permit() as permit:
            if fork() == 0:
                kept.release()
                del dropped
                sys.exit()
            say("child's status", os.wait()[1])
            cue("release")
            say("lost", permit.lost or kept.lost or dropped.lost)
    """
    program = scene.run(FORK + dedent(source), proxy.url)
    scene.wait_use(3, timeout=30)
    connections = proxy.accepted
    assert program.hear("child's status") == 0
    stays(lambda: scene.use == (3, 0), 1.2)
    assert proxy.accepted == connections
    program.cue("release")
    assert program.hear("lost") is False
    program.wait_exit()
    scene.wait_use(0, timeout=SLACK)


def test_a_child_waits_for_its_own_permit_on_its_own_connection(scene, proxy, style):
    scene.create(2, 5, lease=60)
    source = f"""
        async def in_task():
            async with bulkhead.permit(weight=2) as permit:
                return permit.counted

        bulkhead.status()
        with bulkhead.permit():
            say("connected")
            cue("fork")
            if fork() == 0:
                if {style == "task"}:
                    say("counted", asyncio.run(in_task()))
                else:
                    with bulkhead.permit(weight=2) as permit:
                        say("counted", permit.counted)
                os._exit(0)
            cue("release")
        say("child's status", os.wait()[1])
        say("in use", bulkhead.status().in_use)
    """
    program = scene.run(FORK + dedent(source), proxy.url)
    program.hear("connected")
    connections = proxy.accepted
    program.cue("fork")
    try:
        scene.wait_use(1, 1, timeout=5)
        assert proxy.accepted > connections
    finally:
        program.cue("release")
        program.wait_exit()
    assert program.said == {"connected": True, "counted": True, "child's status": 0, "in use": 0}
