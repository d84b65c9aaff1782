"""Faults that come at one exact moment of the engine's work."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from bulkheads import BulkheadNotFoundError, BulkheadTimeoutError, BulkheadUnavailableError
from bulkheads.api.redis_backend import _wait_closed
from bulkheads.engine.ledger import Ledger
from bulkheads.engine.pipeline import Pipeline
from bulkheads.engine.retries import Retries
from bulkheads.transport.connection import pack_command
from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import topology_of
from tests.faults.scene import SLACK
from tests.support.waiting import wait_until


def test_a_connection_that_breaks_before_a_session_has_sent_on_it_is_replaced(scene, proxy):
    scene.create(2, lease=30)
    bulkhead = scene.connect(proxy.url)
    scene.hold(bulkhead)
    session = bulkhead._gate()._session
    first = session.pipeline
    session._paused_until = float("inf")  # As while its pool migrates.
    proxy.cut()
    second = wait_until(lambda: session.pipeline is not first and session.pipeline)
    proxy.cut()
    wait_until(lambda: second.broken)
    session._paused_until = 0
    assert scene.hold(bulkhead).permit.counted


def test_a_backlog_that_a_later_write_empties_is_no_longer_watched(redis_server):
    topology, tendings = topology_of(redis_server.url), []
    address = topology.route(b"any")
    connection = topology.connect(address, lambda: None)
    pipeline = Pipeline(address, connection, lambda: tendings.append(bool(connection.backlog)))
    redis_server.freeze()
    pipeline.write(pack_command(("SET", "large", bytes(20_000_000))))
    redis_server.thaw()
    wait_until(lambda: pipeline.write(pack_command(("PING",))) or not connection.backlog)
    pipeline.close(0)
    assert (tendings[0], tendings[-1]) == (True, False)


def test_a_pool_that_was_deleted_and_made_again_can_still_be_lost(scene, redis_server):
    scene.create(2, lease=30)
    bulkhead = scene.connect()
    scene.hold(bulkhead)
    scene.pools.delete("pool")
    assert isinstance(scene.call(bulkhead).wait_error(), BulkheadNotFoundError)
    scene.create(2, lease=30)
    scene.hold(bulkhead).finish()
    redis_server.call("FLUSHALL")
    assert isinstance(scene.call(bulkhead).wait_error(), BulkheadUnavailableError)


def test_retries_of_long_ago_do_not_count_against_a_new_call():
    retries = Retries()
    assert [retries.is_one_too_many(now) for now in (0, 1, 2, 3)][-1]
    assert not retries.is_one_too_many(60)


def test_a_call_that_began_before_the_limits_were_known_gets_their_timeout(scene, proxy):
    scene.create(1, 5, queue_timeout=2)
    scene.hold(scene.connect())
    proxy.refuse()
    bulkhead = scene.connect(proxy.url, when_unavailable="wait")
    caller = scene.call(bulkhead)
    wait_until(lambda: caller.permit._ticket and caller.permit._ticket.has_deadline)
    proxy.heal()
    assert isinstance(caller.wait_error(), BulkheadTimeoutError)
    assert 2 <= caller.ended - caller.asked < 2 + SLACK


def test_an_outage_in_a_recovery_leaves_nothing_due_at_once():
    ledger = Ledger("shop/pool")
    ledger.resend_at = 1
    ledger.fail(RedisFailure("it is down"), now=2)
    assert ledger.resend_at > 2


def test_a_flush_that_an_interrupt_cut_off_strands_no_later_call(scene):
    scene.create(10, lease=30)
    bulkhead = scene.connect()
    gate = bulkhead._gate()

    async def call():
        async with asyncio.timeout(10), bulkhead.permit():
            pass

    async def several():
        await asyncio.gather(call(), call(), call(), return_exceptions=True)

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        runner.run(several())
        # What an interrupt leaves, if it comes just as the loop begins the flush that it had put off.
        wait_until(lambda: gate.is_idle)
        gate._flushing_loop = loop
        runner.run(call())
        assert gate._flushing_loop is None


def test_threads_that_wait_together_for_a_client_to_close_all_return(scene, proxy):
    """One may be closing it while another runs the exit handlers."""
    scene.create(2, lease=30)
    bulkhead = scene.connect(proxy.url)
    permit, engine = bulkhead.acquire(), bulkhead._gate()._engine
    proxy.black_hole()
    engine.run(lambda session, now: session.ledger.restate(now), bulkhead._gate()._session)
    engine.close("it was closed")
    with ThreadPoolExecutor(4) as threads:
        for closing in [threads.submit(_wait_closed, engine) for _ in range(4)]:
            closing.result(15)
    assert permit.lost
