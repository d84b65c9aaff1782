"""Each rate limiter for asyncio, set up as its own documentation shows. They are contenders with a `rate`.

Those that have a burst get our default, a twentieth of the rate. Their own default is the whole rate.
"""

import asyncio
import time

import limits
import limits.aio.storage
import limits.aio.strategies
import pyrate_limiter
import redis.asyncio
import throttled.asyncio

from benchmarks.harness.contenders import OURS, bulkheads

_PATIENCE = 3600


class _Start:
    """The block of a limiter that has nothing to release."""

    def __init__(self, wait):
        self._wait = wait

    async def __aenter__(self):
        await self._wait()

    async def __aexit__(self, *_):
        pass


def _callers(wait):
    block = _Start(wait)
    return lambda: lambda: block


def throttled_gcra(target, rate):
    limiter = throttled.asyncio.Throttled(
        key=target.name,
        timeout=_PATIENCE,
        using="gcra",
        quota=throttled.asyncio.per_sec(rate, burst=rate // 20),
        store=throttled.asyncio.RedisStore(server=target.url),
    )
    return _callers(limiter.limit)


def _limits(strategy, target, rate):
    limiter = strategy(limits.aio.storage.RedisStorage(f"async+{target.url}", implementation="redispy"))
    quota = limits.RateLimitItemPerSecond(rate)

    async def wait():
        # It cannot wait, but it tells when its window next has room.
        while not await limiter.hit(quota, target.name):
            window = await limiter.get_window_stats(quota, target.name)
            await asyncio.sleep(window.reset_time - time.time())

    return _callers(wait)


def limits_moving_window(target, rate):
    return _limits(limits.aio.strategies.MovingWindowRateLimiter, target, rate)


def limits_fixed_window(target, rate):
    return _limits(limits.aio.strategies.FixedWindowRateLimiter, target, rate)


def pyrate_gcra(target, rate):
    store = pyrate_limiter.RedisStateStore(redis.asyncio.Redis.from_url(target.url), target.name)
    rates = [pyrate_limiter.Rate(rate, pyrate_limiter.Duration.SECOND, burst=rate // 20)]
    return _callers(pyrate_limiter.Limiter(pyrate_limiter.StateBucket(rates, store=store)).try_acquire_async)


def pyrate_log(target, rate):
    rates = [pyrate_limiter.Rate(rate, pyrate_limiter.Duration.SECOND)]
    bucket = pyrate_limiter.RedisBucket.init(rates, redis.asyncio.Redis.from_url(target.url), target.name)

    async def make_block():
        return _Start(pyrate_limiter.Limiter(await bucket).try_acquire_async)

    shared = asyncio.ensure_future(make_block())

    async def make_caller():
        block = await shared
        return lambda: block

    return make_caller


def ours(target, rate):
    """The rate is in the target's pool."""
    return bulkheads(target)


RATE_LIMITERS = {
    OURS: ours,
    "throttled-py, GCRA": throttled_gcra,
    "limits, moving window": limits_moving_window,
    "limits, fixed window": limits_fixed_window,
    "PyrateLimiter, GCRA": pyrate_gcra,
    "PyrateLimiter, sliding log": pyrate_log,
}
