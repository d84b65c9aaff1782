"""One process of callers, each with a connection of its own, who query again at once."""

import asyncio
import random
import time
from contextlib import nullcontext

import asyncpg

from benchmarks.postgres.server import ACCOUNTS, ORDERS
from bulkheads import Bulkhead, Client

_SUMMED = 20_000
QUERIES = {
    # They contend for the processors, and for the rows.
    "reports": f"""
        UPDATE accounts
        SET balance = balance + (SELECT sum(amount) FROM orders WHERE id BETWEEN $2 AND $2 + {_SUMMED})
        WHERE id = $1""",
    # They contend only for rows, which are picked at random and stay locked for 10 ms.
    "locks": """
        WITH locked AS (UPDATE accounts SET balance = balance + $2::int WHERE id = $1 RETURNING id)
        SELECT pg_sleep(0.01) FROM locked""",
}


def call_until(ends, callers, query, postgres_url, redis_url):
    """Returns when each query ended, and how long it took. Without `redis_url` there is no limit."""
    with Client(redis_url, namespace="default") if redis_url else nullcontext() as client:
        permit = Bulkhead("database", client=client).permit if client else nullcontext
        return asyncio.run(_call_until(ends, callers, QUERIES[query], postgres_url, permit))


async def _call_until(ends, callers, query, postgres_url, permit):
    queries, dice = [], random.Random()

    async def call_again_and_again(connection):
        while time.time() < ends:
            account, first_order = dice.randint(1, ACCOUNTS), dice.randint(1, ORDERS - _SUMMED)
            async with permit():
                began = time.time()
                await connection.execute(query, account, first_order)
                queries.append((time.time(), time.time() - began))
        await connection.close()

    connections = [await asyncpg.connect(postgres_url) for _ in range(callers)]
    await asyncio.gather(*map(call_again_and_again, connections))
    return queries
