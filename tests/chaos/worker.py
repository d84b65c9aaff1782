"""A process that calls from asyncio tasks, and mostly threads too: python -m tests.chaos.worker SEED GO_FILE

It calls while GO_FILE exists, whose text is the directory for its witness. Then it says there that it is
idle, and stays alive, because exiting would release whatever it has leaked.

When it finds PID.block in that directory, it writes the time into the file, renames it to PID.blocked, and
blocks its event loop until the file is gone.
"""

import asyncio
import faulthandler
import logging
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

from bulkheads import (
    Bulkhead,
    BulkheadError,
    BulkheadRejectedError,
    BulkheadTimeoutError,
    BulkheadUnavailableError,
)
from tests.chaos.witness import (
    CALLED,
    DUE,
    ENDED,
    IN_TASK,
    NESTED,
    PAUSE_KEY,
    PAUSE_LENGTH,
    PAUSE_TAKEN,
    PAUSED,
    REJECTED,
    RETURNED,
    STARTED,
    SURE_UNTIL,
    TOKENS,
    UNAVAILABLE,
    Witness,
)
from tests.chaos.workload import PAUSE, POOLS, QUEUE_TIMEOUT

log = logging.getLogger("chaos")

_LOOK_INTERVAL = 0.05
_STEADY_START_WITHIN = 1


class Caller:
    """Makes one call after another. With `inner`, another caller, it makes one of those inside each body."""

    def __init__(self, pool_number, pool, seed, witness, stop, *, inner=None):
        self._pool_number, self._pool = pool_number, pool
        self._bulkhead = Bulkhead(pool.name)
        self._random, self._witness, self._stop = Random(seed), witness, stop
        self._inner = inner
        self._pid = os.getpid()
        # Callers that start together stay together in the queue, and each worker would fill the pool in turn.
        self._rest = self._random.uniform(0, _STEADY_START_WITHIN) if pool.steady else 0

    def run(self):
        while not self._stop.is_set():
            if self._rest:
                time.sleep(self._rest)
            self.call()

    async def run_async(self):
        while not self._stop.is_set():
            if self._rest:
                await asyncio.sleep(self._rest)
            await self.call_async()

    def call(self, *, nested=False):
        with self._recorded(in_task=False, nested=nested) as (options, body):
            with self._bulkhead.permit(**options) as permit, self._running(permit, body) as sleeps:
                for seconds in sleeps:
                    time.sleep(seconds)
                if self._inner:
                    self._inner.call(nested=True)

    async def call_async(self, *, nested=False):
        # A cancellation may land in the wait, the body or the release.
        is_cancelled = self._random.random() < self._pool.cancelled_share
        cancellation = asyncio.timeout(self._random.expovariate(100) if is_cancelled else None)
        with self._recorded(in_task=True, nested=nested, was_cancelled=cancellation.expired) as (
            options,
            body,
        ):
            async with cancellation, self._bulkhead.permit(**options) as permit:
                with self._running(permit, body) as sleeps:
                    for seconds in sleeps:
                        await asyncio.sleep(seconds)
                    if self._inner:
                        await self._inner.call_async(nested=True)

    @contextmanager
    def _recorded(self, *, in_task, nested, was_cancelled=lambda: False):
        key, weight, priority, timeout, hold = self._pool.choose_call(self._random)
        longest_wait = QUEUE_TIMEOUT if timeout is None else timeout
        row = self._witness.record(self._pid, self._pool_number, key, weight, longest_wait)
        row[IN_TASK], row[NESTED] = in_task, nested
        options = {"key": key or None, "weight": weight, "priority": priority, "timeout": timeout}
        if self._pool.tokens:
            row[TOKENS] = estimate = self._random.choice(self._pool.tokens)
            options["cost"] = {"tokens": estimate}
        self._rest = 0
        row[CALLED] = time.monotonic()
        try:
            yield options, (row, key, hold)
        except BulkheadError as refusal:
            if isinstance(refusal, BulkheadUnavailableError):
                row[UNAVAILABLE] = time.monotonic()
            elif isinstance(refusal, BulkheadRejectedError) and not isinstance(refusal, BulkheadTimeoutError):
                row[REJECTED] = time.monotonic()
            self._rest = self._random.uniform(0, 0.05 if isinstance(refusal, BulkheadRejectedError) else 0.4)
            if row[STARTED] or getattr(refusal, "misconfigured", False):
                log.exception("a refusal that no fault explains")
        except BaseException as error:
            if not (isinstance(error, TimeoutError) and was_cancelled()):
                log.exception("a raw exception reached a caller")
                self._rest = 1
        row[RETURNED] = time.monotonic()

    @contextmanager
    def _running(self, permit, body):
        row, key, hold = body
        row[STARTED] = time.monotonic()
        row[DUE] = row[STARTED] + hold
        try:
            yield self._sleeps(permit, row, row[DUE])
            if self._pool.tokens:
                self._settle(permit, row)
                self._perhaps_pause(permit, row, key)
        finally:
            if self._inner:
                # The nested call may have waited for longer than the last look promised.
                self._look_at_expiry(permit, row)
            row[ENDED] = time.monotonic()

    def _settle(self, permit, row):
        if (tokens := self._pool.choose_settlement(self._random, int(row[TOKENS]))) is not None:
            row[TOKENS] = min(row[TOKENS], tokens)
            permit.settle({"tokens": tokens})

    def _perhaps_pause(self, permit, row, key):
        scope = self._pool.choose_pause(self._random)
        if scope == "bulkhead" or (scope and key):
            row[PAUSE_LENGTH], row[PAUSE_KEY] = PAUSE, key if scope == "key" else 0
            row[PAUSED] = time.monotonic()
            permit.overloaded(retry_after=PAUSE, scope=scope)
            row[PAUSE_TAKEN] = time.monotonic()

    def _sleeps(self, permit, row, end):
        while True:
            self._look_at_expiry(permit, row)
            yield min(max(end - time.monotonic(), 0), _LOOK_INTERVAL)
            if time.monotonic() >= end or self._stop.is_set():
                return

    def _look_at_expiry(self, permit, row):
        # The clock is read first, so that a freeze in between can only shorten the promise.
        now = time.monotonic()
        if left := permit.expires_in:
            row[SURE_UNTIL] = now + left
        elif time.monotonic() < row[SURE_UNTIL]:
            log.error("a permit was lost before the time that expires_in gave")
            row[SURE_UNTIL] = now


def block_if_asked(directory):
    request = directory / f"{os.getpid()}.block"
    if request.exists():
        request.write_text(str(time.monotonic()))
        blocked = request.rename(request.with_suffix(".blocked"))
        while blocked.exists():
            time.sleep(_LOOK_INTERVAL)


async def call_while(go_file, directory, seed, pools, threaded_share):
    witness, stop = Witness(directory / f"{os.getpid()}.witness"), threading.Event()
    threads, tasks = [], []
    # A loop reads Redis's replies itself only in a process where no thread calls.
    has_threads = Random(seed).random() < threaded_share

    def start(caller, in_thread):
        if in_thread and has_threads:
            threads.append(threading.Thread(target=caller.run))
        else:
            tasks.append(asyncio.create_task(caller.run_async()))

    for number, pool in enumerate(pools):
        for each in range(pool.threads + pool.tasks):
            start(Caller(number, pool, f"{seed} {number} {each}", witness, stop), each < pool.threads)
        # Enclosing calls have no keys or weights, so that they cannot take all that the nested ones need.
        plain = pool._replace(key_sizes=(), weights=(1,))
        for each in range(2 * pool.nesting_callers):
            inner = Caller(number, pool, f"{seed} {number} inner {each}", witness, stop)
            outer = Caller(number, plain, f"{seed} {number} outer {each}", witness, stop, inner=inner)
            start(outer, each < pool.nesting_callers)
    for thread in threads:
        thread.start()
    while go_file.exists():
        block_if_asked(directory)
        await asyncio.sleep(_LOOK_INTERVAL)
    stop.set()
    await asyncio.gather(*tasks)
    for thread in threads:
        await asyncio.to_thread(thread.join)


def main(seed, go_file, pools=POOLS, threaded_share=0.6):
    """`threaded_share` is the chance that the process calls from threads as well as tasks."""
    logging.basicConfig(format="%(levelname)s %(clock).3f %(process)d %(message)s", level=logging.INFO)
    logging.root.handlers[0].addFilter(lambda record: vars(record).update(clock=time.monotonic()) or True)
    faulthandler.register(signal.SIGUSR1)
    parent = os.getppid()
    while os.getppid() == parent:
        directory = None
        with suppress(FileNotFoundError):
            directory = Path(go_file.read_text())
        if directory:
            asyncio.run(call_while(go_file, directory, f"{seed} {directory.name}", pools, threaded_share))
            (directory / f"{os.getpid()}.idle").touch()
        time.sleep(_LOOK_INTERVAL)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
