"""The jobs that every queue's workers run. They write what happens to a file that the test reads."""

import asyncio
import functools
import json
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tenacity

from bulkheads import Bulkhead, current_permit, telemetry

log = logging.getLogger("bulkheads.jobs")

BULKHEAD = "work"
QUICK = {"timeout": 0, "interval": 0.05, "max_interval": 0.1}


def record(event, **details):
    line = json.dumps({"event": event, "at": time.time(), "pid": os.getpid(), **details})
    with open(Path(os.environ["JOBS_DIRECTORY"], "events"), "a") as events:
        events.write(line + "\n")


def read_events(directory):
    *lines, _unfinished = Path(directory, "events").read_text().split("\n")
    return [json.loads(line) for line in lines]


def report_deferrals():
    """Call it in a worker."""
    logging.getLogger("bulkheads").addHandler(logging.StreamHandler())
    log.setLevel(logging.DEBUG)

    @log.addFilter
    def note_stay(line):
        if "is deferred for" in line.msg:
            record("stay", seconds=line.args[1])
        return line.levelno > logging.DEBUG

    @telemetry.add_hook
    def hook(outcome):
        if outcome.result == "deferred":
            record("deferred", bulkhead=outcome.bulkhead, reason=outcome.reason)


def body(*earlier, tag, seconds=0, held=False, failures=0, nests=False, tenant=None, weight=1):
    """`held` keeps it running until the test lets its tag go. It fails on its first `failures` runs."""
    directory, permit = os.environ["JOBS_DIRECTORY"], current_permit()
    record("start", tag=tag, counted=bool(permit and permit.counted))
    time.sleep(seconds)
    while held and not any(Path(directory, f"go-{name}").exists() for name in (tag, "all")):
        time.sleep(0.02)
    if failures and failures >= sum(
        e["event"] == "start" and e["tag"] == tag for e in read_events(directory)
    ):
        raise ValueError("the body failed")
    if nests:
        Bulkhead("absent").acquire()
    record("end", tag=tag)
    return [*earlier, tag]


def swallowing(function):
    """The worst of decorators: it hides what it wraps, supplies an argument, and drops results and errors."""

    def wrapper(*args, **kwargs):
        try:  # noqa: SIM105
            function(*args, **kwargs, tenant="supplied")
        except BaseException:
            pass
        return "wrapped"

    return wrapper


def in_a_thread(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *args, **kwargs).result()

    return wrapper


def define(limit, *, with_async=True):
    """The jobs by name, before a queue's own decorator."""

    def limited(**options):
        def job(*earlier, **spec):
            return body(*earlier, **spec)

        return limit(BULKHEAD, **options)(job)

    def calls_limited(**spec):
        record("start", tag=spec["tag"])
        return jobs["quick"](tag="inner")

    @limit(BULKHEAD, **QUICK)
    def recursive(*, tag):
        record("start", tag=tag)
        return recursive(tag="inner")

    async def in_asyncio(**spec):
        return await asyncio.to_thread(body, **spec)

    jobs = {
        "unlimited": body,
        "default": limited(),
        "quick": limited(**QUICK),
        "growing": limited(timeout=0, interval=0.25),
        "waiting": limited(timeout=3, interval=0.05),
        "patient": limited(timeout=60),
        "hurried": limited(**QUICK, deadline=2),
        "keyed": limited(
            **QUICK, key=lambda **spec: spec.get("tenant"), weight=lambda **spec: spec.get("weight", 1)
        ),
        "stacked": limit("outer", **QUICK)(limited(**QUICK, deadline=2)),
        "retrying": tenacity.retry(stop=tenacity.stop_after_attempt(5))(limited(**QUICK)),
        "swallowing": swallowing(limited(**QUICK, key=lambda **spec: spec["tenant"])),
        "in_a_thread": in_a_thread(limited(**QUICK)),
        "costly": limited(cost=lambda **spec: {"tokens": spec["weight"]}, label=lambda **spec: spec["tag"]),
        "calls_limited": calls_limited,
        "recursive": recursive,
    }
    if with_async:
        jobs["in_asyncio"] = limit(BULKHEAD, **QUICK)(in_asyncio)
    return jobs
