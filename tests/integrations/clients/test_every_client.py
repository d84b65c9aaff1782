"""What the adapters of all the HTTP clients promise alike."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkheads import BulkheadRejectedError, Reason
from bulkheads.spec import Rate
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from tests.integrations.clients.callers import CALLERS
from tests.support.background import in_background
from tests.support.waiting import collect_garbage, wait_until


@pytest.fixture(params=CALLERS)
def caller_of(request):
    made = []

    def make(bulkhead, **options):
        made.append(CALLERS[request.param](bulkhead, **options))
        return made[-1]

    yield make
    for caller in made:
        caller.shut_down()


@pytest.fixture
def caller(caller_of, pools):
    return caller_of(pools.create("api", 1))


def open_stream(caller, upstream):
    with ThreadPoolExecutor() as threads:
        opening = threads.submit(caller.open, upstream.url)
        arrival = upstream.next()
        arrival.begin_stream()
        return opening.result(), arrival


def wait_until_free(pools):
    wait_until(lambda: pools.use("api") == (0, 0), 30, "the permit to come back")


def test_a_permit_is_held_until_the_last_byte_of_the_body(caller, upstream, pools):
    response, arrival = open_stream(caller, upstream)
    with pytest.raises(BulkheadRejectedError) as refusal:
        caller.open(upstream.url)
    assert refusal.value.reason is Reason.FULL
    assert len(upstream.arrivals) == 1

    arrival.stream(b" and last")
    arrival.end_stream()
    assert caller.read(response) == b"first and last"
    upstream.answer_all(204)
    assert caller.status(caller.open(upstream.url)) == 204


def test_closing_a_response_gives_its_permit_back(caller, upstream, pools):
    response, arrival = open_stream(caller, upstream)
    assert pools.use("api") == (1, 0)
    caller.close(response)
    wait_until_free(pools)
    arrival.wait_for_hang_up()


@pytest.mark.parametrize("is_begun", [False, True])
def test_a_dropped_response_gives_back_its_permit_and_its_connection(caller, upstream, pools, is_begun):
    response, arrival = open_stream(caller, upstream)
    next_piece = caller.pieces(response)
    if is_begun:
        assert next_piece() == b"first"
    del response, next_piece
    collect_garbage()
    wait_until_free(pools)
    arrival.wait_for_hang_up()


@pytest.mark.long
def test_a_response_that_is_dropped_in_a_cycle_is_found_without_the_callers_help(caller, upstream, pools):
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # As in a process that only waits, and so makes no garbage.
    try:
        cycle = [open_stream(caller, upstream)[0]]
        cycle.append(cycle)
        del cycle
        wait_until_free(pools)
    finally:
        gc.set_threshold(*thresholds)


def test_a_reader_that_keeps_only_the_stream_keeps_the_permit(caller, upstream, pools):
    response, arrival = open_stream(caller, upstream)
    next_piece = caller.pieces(response)
    del response
    assert next_piece() == b"first"
    collect_garbage()
    arrival.stream(b"second")
    assert next_piece() == b"second"
    assert pools.use("api") == (1, 0)


@pytest.mark.parametrize("last_bytes", [b"", b"no size\r\n"], ids=["cut", "malformed"])
def test_a_body_that_breaks_off_gives_its_permit_back(caller, upstream, pools, last_bytes):
    response, arrival = open_stream(caller, upstream)
    arrival.connection.sendall(last_bytes)
    arrival.hang_up()
    with pytest.raises(caller.failure):
        caller.read(response)
    wait_until_free(pools)


def test_a_body_that_cannot_be_decompressed_gives_its_permit_back(caller, upstream, pools):
    upstream.handler = lambda arrival: arrival.begin_stream(b"not gzip at all", ["Content-Encoding: gzip"])
    with pytest.raises(Exception, match=r"(?i)decod|decompress"):
        caller.read(caller.open(upstream.url))
    collect_garbage()
    wait_until_free(pools)


def test_a_request_that_fails_gives_its_permit_back(caller, pools):
    with reserved_port() as port:
        for _ in range(2):
            with pytest.raises(caller.failure):
                caller.open(f"http://{HOST}:{port}")
    wait_until_free(pools)


def test_each_hop_of_a_redirect_takes_a_permit_of_its_own(caller, upstream, pools):
    opening = in_background(caller.open, f"{upstream.url}/old?secret=1")
    first = upstream.next()
    assert [claim.label for claim in pools.claims("api")] == [f"GET {upstream.authority}/old"]
    first.answer(302, b"moved", ["Location: /new"])
    second = upstream.next()
    assert [claim.label for claim in pools.claims("api")] == [f"GET {upstream.authority}/new"]
    second.answer(200, b"here")
    assert caller.read(opening.result(30)) == b"here"


def test_options_may_be_functions_of_the_request(caller_of, upstream, pools):
    caller = caller_of(
        pools.create("api", 5),
        key=lambda request: request.headers["tenant"],
        weight=lambda request: int(request.headers["size"]),
        label="fixed",
    )
    opening = in_background(lambda: caller.open(upstream.url, tenant="acme", size="3"))
    arrival = upstream.next()
    (claim,) = pools.claims("api")
    assert (claim.key, claim.weight, claim.label) == ("acme", 3, "fixed")
    arrival.answer()
    assert caller.adapter.permit_of(opening.result(30)).id == claim.id


def test_a_bulkhead_may_be_given_by_name(caller_of, upstream, local_bulkheads):
    local_bulkheads.declare("api", 0)
    with pytest.raises(BulkheadRejectedError):
        caller_of("api").open(upstream.url)


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_pauses_the_bulkhead_and_the_response_reaches_the_caller(caller, upstream, status):
    upstream.answer_all(status, b"slow down", ["Retry-After: 50"])
    response = caller.open(upstream.url)
    assert (caller.status(response), caller.read(response)) == (status, b"slow down")
    with pytest.raises(BulkheadRejectedError) as refusal:
        caller.open(upstream.url)
    assert refusal.value.reason is Reason.PAUSED
    assert 20 < refusal.value.retry_after <= 50


@pytest.mark.parametrize(("status", "retry_after"), [(429, "soon"), (200, "50"), (500, "50")])
def test_nonsense_and_other_statuses_pause_nothing(caller, upstream, status, retry_after):
    upstream.answer_all(status, b"text", [f"Retry-After: {retry_after}"])
    assert [caller.read(caller.open(upstream.url)) for _ in range(2)] == [b"text"] * 2


def test_a_pause_can_be_for_one_key_alone(caller_of, upstream, pools):
    caller = caller_of(pools.create("api", 1), key=lambda request: request.headers["site"], pause_scope="key")
    upstream.answer_all(429, b"no", ["Retry-After: 50"])
    for site in ("one", "two"):
        assert caller.read(caller.open(upstream.url, site=site)) == b"no"
    with pytest.raises(BulkheadRejectedError) as refusal:
        caller.open(upstream.url, site="one")
    assert (refusal.value.reason, refusal.value.key) == (Reason.PAUSED, "one")


def test_the_real_cost_can_be_settled_after_the_body_has_been_read(caller_of, upstream, pools):
    tokens = Rate("tokens", limit=1000, per=3600, burst=100)
    caller = caller_of(pools.create("api", 1, rates=(tokens,)), cost={"tokens": 1})
    upstream.answer_all(200, b"900")
    response = caller.open(upstream.url)
    caller.adapter.permit_of(response).settle({"tokens": int(caller.read(response))})
    with pytest.raises(BulkheadRejectedError) as refusal:
        caller.open(upstream.url)
    assert refusal.value.reason is Reason.RATE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": 0}, "weight"),
        ({"wieght": 1}, "wieght"),
        ({"key": lambda: 1}, "key"),
        ({"pause_scope": "host"}, "pause_scope"),
        ({"pause_scope": "key"}, "needs the option key"),
    ],
)
def test_wrong_options_are_refused_when_the_adapter_is_made(caller_of, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        caller_of("api", **options)
