"""What many keys cost when they have rates, shares or overrides: python -m benchmarks.tenants"""

import asyncio
import itertools
from dataclasses import replace
from functools import partial

from benchmarks.harness import report
from benchmarks.harness.bench_redis import new_target, running_redis
from benchmarks.harness.contenders import NAMESPACE
from benchmarks.harness.crowd import crowd, wait_for_use
from benchmarks.harness.load import Load, measure
from benchmarks.keys import longest_script
from bulkheads import Bulkhead, Client, KeyOverride, PerKey, Rate
from bulkheads.pool.admin import Change, PoolAdmin
from bulkheads.pool.scripts import keys_of
from tests.support.waiting import wait_until

FEW_KEYS, RATED_KEYS, WAITING_KEYS, OVERRIDES = 100, 100_000, 10_000, 1_000
ROOM = 1_000
# It outlasts the benchmark, so no key's record leaves Redis.
AMPLE = Rate("requests", 10**9, 3600)


def keys_in_turn(target, count):
    """A contender each of whose calls has the next of so many keys."""
    bulkhead, keys = Bulkhead(target.name, client=Client(target.url, namespace=NAMESPACE)), itertools.count()
    return lambda: lambda: bulkhead.permit(key=next(keys) % count)


def call_each_key(target, count):
    async def calls(caller):
        for _ in range(count // 100):
            async with caller():
                pass

    async def main():
        make_caller = keys_in_turn(target, count)
        await asyncio.gather(*(calls(make_caller()) for _ in range(100)))

    asyncio.run(main())


def edit(target, **limits):
    with PoolAdmin(target.url) as admin:
        pool = admin.inspect(name := f"{NAMESPACE}/{target.name}")
        admin.write(Change(name, replace(pool.status.limits, **limits), revision=pool.revision))


def compare(label, measure_many, measure_few, options):
    rounds = [(measure_many(), measure_few()) for _ in range(options.rounds)]
    times = [few.rate / many.rate for many, few in rounds]
    redis_cpu = [many.redis_cpu / few.redis_cpu for many, few in rounds]
    report.row(label, report.with_spread(times, ".2f"), report.with_spread(redis_cpu, ".2f"))


def one_caller(target, keys, server, options):
    return partial(
        measure, partial(keys_in_turn, count=keys), target, Load("threads", 1), options.seconds, [server]
    )


def keys_with_rates(server, options):
    measures = []
    for count in (RATED_KEYS, FEW_KEYS):
        target = new_target(server.url, ROOM, per_key=PerKey(rates=[AMPLE]))
        call_each_key(target, count)
        measures.append(one_caller(target, count, server, options))
    compare(f"{RATED_KEYS:,} keys that have rates, over {FEW_KEYS}", *measures, options)


def keys_that_wait(server, options):
    """Each key has one caller, so every call waits for a turn of all the others."""

    def measure_waiting(count):
        target = new_target(server.url, 8, order="FairShare")
        return measure(
            key_for_each_caller,
            target,
            Load("asyncio", count),
            options.seconds,
            [server],
            warm_up=1 + count / 2500,
        )

    label = f"{WAITING_KEYS:,} keys that wait under fair share, over {FEW_KEYS}"
    compare(label, partial(measure_waiting, WAITING_KEYS), partial(measure_waiting, FEW_KEYS), options)


def key_for_each_caller(target):
    bulkhead, keys = Bulkhead(target.name, client=Client(target.url, namespace=NAMESPACE)), itertools.count()
    return lambda: partial(bulkhead.permit, key=next(keys))


def overridden(share):
    overrides = [KeyOverride(key, 20, rates=[AMPLE], share=share) for key in range(OVERRIDES)]
    return PerKey(10, rates=[AMPLE], overrides=overrides)


def keys_with_overrides(server, options):
    targets = [
        new_target(server.url, ROOM, per_key=each) for each in (overridden(2), PerKey(10, rates=[AMPLE]))
    ]
    measures = [one_caller(target, OVERRIDES, server, options) for target in targets]
    compare(f"{OVERRIDES:,} overrides, over none", *measures, options)


def longest_scripts(server):
    with longest_script(f"{RATED_KEYS:,} keys come, rest and leave", server):
        target = new_target(server.url, ROOM, per_key=PerKey(rates=[Rate("requests", 5, 10)]))
        call_each_key(target, RATED_KEYS)
        wait_until(lambda: records_of(target, server) < FEW_KEYS, 120, interval=0.5)

    target = new_target(server.url, 0, order="FairShare", while_draining="Queue", per_key=overridden(2))
    with crowd(target, range(WAITING_KEYS)):
        with longest_script(f"{WAITING_KEYS:,} keys begin to wait", server):
            wait_for_use(target, 0, WAITING_KEYS)
        with longest_script(f"Their order and {OVERRIDES:,} overrides are edited", server):
            edit(target, order="Arrival")
            edit(target, order="FairShare", per_key=overridden(3), rates=[AMPLE])
            wait_for_use(target, 0, WAITING_KEYS)
        with longest_script("They all get their slots", server):
            edit(target, max_parallelization=WAITING_KEYS)
            wait_for_use(target, WAITING_KEYS)


def records_of(target, server):
    """It looks at the pool as the operator does, which also does the upkeep that is due."""
    with PoolAdmin(target.url) as admin:
        admin.inspect(name := f"{NAMESPACE}/{target.name}")
    return server.call("HLEN", keys_of(name)[0])


def main():
    parser = report.options(__doc__)
    parser.add_argument("--only", choices=("costs", "scripts"))
    options = parser.parse_args()
    with running_redis() as server:
        if options.only != "scripts":
            report.heading("A call among", "Time", "Redis CPU")
            for case in (keys_with_rates, keys_that_wait, keys_with_overrides):
                case(server, options)
        if options.only != "costs":
            report.heading("Case", "Measured", "Target")
            longest_scripts(server)


if __name__ == "__main__":
    main()
