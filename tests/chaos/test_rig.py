"""A worker must not learn a way around its proxies, or network faults would miss it."""

from redis import Redis

from tests.chaos.rig import SentinelProxy
from tests.support.proxy import FaultProxy
from tests.support.sentinel import SentinelSet


def test_every_answer_of_sentinel_names_the_workers_own_proxies(tmp_path):
    with (
        SentinelSet(tmp_path) as redis,
        FaultProxy(redis.primary) as to_primary,
        FaultProxy(redis.replica) as to_replica,
    ):
        detours = {redis.primary.port: to_primary.port, redis.replica.port: to_replica.port}
        with (
            SentinelProxy(redis.sentinels[0], detours) as proxy,
            Redis(proxy.host, proxy.port, protocol=3, decode_responses=True) as sentinel,
        ):

            def ask(question):
                return sentinel.execute_command("SENTINEL", question, redis.service)

            assert int(ask("GET-MASTER-ADDR-BY-NAME")[1]) == to_primary.port
            assert int(ask("MASTER")["port"]) == to_primary.port
            assert [int(replica["port"]) for replica in ask("REPLICAS")] == [to_replica.port]
            assert ask("CKQUORUM").startswith("OK")
