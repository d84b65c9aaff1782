"""What the pool tells the operator about the size that it should have."""

from tests.faults.scene import Scene, finish_in_order


def test_the_peak_of_demand_counts_waiters_and_outlasts_them(shared_redis, tmp_path):
    with Scene(shared_redis.url, tmp_path) as scene:
        scene.create(2, 5)
        bulkhead = scene.connect()
        holder = scene.hold(bulkhead, weight=2)
        assert scene.pools.inspect("pool").peak_demand == 2
        finish_in_order(holder, *[scene.queue(bulkhead, weight=2) for _ in range(3)])
        pool = scene.pools.inspect("pool")
        assert (pool.status.in_use, pool.status.peak_in_use, pool.peak_demand) == (0, 2, 5)
