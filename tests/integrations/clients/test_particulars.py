"""What only one of the HTTP clients has."""

import asyncio
import pickle

import aiohttp
import httpx
import pytest
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from bulkheads import BulkheadRejectedError, LocalBulkhead, Reason
from bulkheads.integrations.aiohttp import middleware
from bulkheads.integrations.httpx import AsyncBulkheadTransport, BulkheadTransport, permit_of
from bulkheads.integrations.requests import BulkheadAdapter
from tests.support.background import in_background
from tests.support.upstream import Upstream
from tests.support.waiting import wait_until_async


def session_with(adapter):
    session = requests.Session()
    session.mount("http://", adapter)
    return session


def test_each_retry_of_urllib3_takes_a_permit_and_holds_none_while_it_sleeps(upstream, pools):
    use_while_asleep = []

    class NotingRetry(Retry):
        def sleep(self, response=None):
            use_while_asleep.append(bulkhead.status().in_use)

    bulkhead = LocalBulkhead(1)
    retries = HTTPAdapter(max_retries=NotingRetry(2, status_forcelist=[500]))
    with session_with(BulkheadAdapter(bulkhead, retries)) as session:
        call = in_background(session.get, upstream.url)
        for reply in (
            lambda each: each.answer(500),
            lambda each: each.hang_up(),
            lambda each: each.answer(201),
        ):
            arrival = upstream.next()
            assert bulkhead.status().in_use == 1
            reply(arrival)
        assert call.result(30).status_code == 201
    assert (use_while_asleep, bulkhead.status().in_use) == ([0, 0], 0)


def test_a_retry_of_urllib3_obeys_the_pause_that_its_response_asked_for(upstream, pools):
    upstream.answer_all(429, headers=["Retry-After: 50"])
    retry = Retry(3, status_forcelist=[429], respect_retry_after_header=False)
    with session_with(BulkheadAdapter(pools.create("api", 1), HTTPAdapter(max_retries=retry))) as session:
        with pytest.raises(BulkheadRejectedError) as refusal:
            session.get(upstream.url)
    assert (refusal.value.reason, len(upstream.arrivals)) == (Reason.PAUSED, 1)


def test_the_second_request_of_digest_authentication_takes_a_permit(upstream):
    bulkhead = LocalBulkhead(1)
    with session_with(BulkheadAdapter(bulkhead)) as session:
        call = in_background(lambda: session.get(upstream.url, auth=requests.auth.HTTPDigestAuth("a", "b")))
        upstream.next().answer(401, headers=['WWW-Authenticate: Digest realm="r", nonce="n"'])
        second = upstream.next()
        assert bulkhead.status().in_use == 1
        second.answer()
        assert call.result(30).ok


def test_a_session_of_requests_can_be_pickled_with_its_limit(upstream, local_bulkheads):
    local_bulkheads.declare("api", 1)
    with pickle.loads(pickle.dumps(session_with(BulkheadAdapter("api", weight=2)))) as session:
        with pytest.raises(BulkheadRejectedError) as refusal:
            session.get(upstream.url)
    assert refusal.value.reason is Reason.TOO_HEAVY


def test_a_label_leaves_out_the_login_of_a_url(upstream, pools):
    bulkhead = pools.create("api", 2)
    url = f"http://user:password@{upstream.authority}/path"
    with (
        session_with(BulkheadAdapter(bulkhead)) as session,
        httpx.Client(transport=BulkheadTransport(bulkhead), timeout=30) as client,
    ):
        calls = [in_background(each.get, url) for each in (session, client)]
        arrivals = [upstream.next() for _ in calls]
        assert [claim.label for claim in pools.claims("api")] == [f"GET {upstream.authority}/path"] * 2
        for arrival in arrivals:
            arrival.answer()
        assert [call.result(30).status_code for call in calls] == [200, 200]


def test_httpx_still_obeys_the_environments_proxy(upstream, monkeypatch):
    with Upstream() as forward_proxy:
        forward_proxy.answer_all(200, b"proxied")
        upstream.answer_all(200, b"direct")
        monkeypatch.setenv("HTTP_PROXY", forward_proxy.url)
        with httpx.Client(transport=BulkheadTransport(LocalBulkhead(1))) as client:
            assert client.get(upstream.url).text == "proxied"
            monkeypatch.setenv("NO_PROXY", upstream.authority)
            assert client.get(upstream.url).text == "direct"


def test_a_response_of_a_mock_transport_has_no_body_to_wait_for():
    bulkhead = LocalBulkhead(1)
    mock = httpx.MockTransport(lambda request: httpx.Response(200, text="canned"))
    with httpx.Client(transport=BulkheadTransport(bulkhead, mock)) as client:
        response = client.get("http://mock.invalid")
    assert (response.text, bulkhead.status().in_use) == ("canned", 0)
    assert not permit_of(response).counted


def test_mistakes_with_httpx_are_named():
    with pytest.raises(TypeError, match=r"must be an httpx\.AsyncBaseTransport"):
        AsyncBulkheadTransport("api", httpx.BaseTransport())
    with pytest.raises(ValueError, match="did not go through a bulkhead"):
        permit_of(httpx.Response(200))


def async_httpx(bulkhead, **options):
    return httpx.AsyncClient(transport=AsyncBulkheadTransport(bulkhead, **options), timeout=30)


def async_aiohttp(bulkhead, **options):
    return aiohttp.ClientSession(middlewares=[middleware(bulkhead, **options)])


@pytest.mark.parametrize("make_client", [async_httpx, async_aiohttp])
def test_a_cancelled_request_gives_up_its_place_or_its_permit(make_client, upstream, pools):
    async def main():
        async with make_client(pools.create("api", 1, 1)) as client:
            holder = asyncio.create_task(client.get(upstream.url))
            await wait_until_async(lambda: upstream.arrivals)
            waiter = asyncio.create_task(client.get(upstream.url))
            await wait_until_async(lambda: pools.use("api") == (1, 1))
            waiter.cancel()
            await wait_until_async(lambda: pools.use("api") == (1, 0))
            holder.cancel()
            await wait_until_async(lambda: pools.use("api") == (0, 0))

    asyncio.run(main())
    assert len(upstream.arrivals) == 1


@pytest.mark.parametrize("make_client", [async_httpx, async_aiohttp])
def test_cancel_on_lost_reaches_the_task_that_reads_a_stream(make_client, upstream, pools):
    async def fetch(client):
        await (await client.get(upstream.url)).read()

    async def main():
        upstream.handler = lambda arrival: arrival.begin_stream()
        async with make_client(pools.create("api", 1), cancel_on_lost=True) as client:
            task = asyncio.create_task(fetch(client))
            await wait_until_async(lambda: upstream.arrivals)
            pools.revoke("api")
            await wait_until_async(task.cancelled)

    asyncio.run(main())


def test_a_stream_of_aiohttp_through_two_bulkheads_works_as_any_other(upstream):
    outer, inner = LocalBulkhead(1), LocalBulkhead(1)

    async def main():
        upstream.handler = lambda arrival: arrival.begin_stream(b"one\ntwo\n")
        async with aiohttp.ClientSession(middlewares=[middleware(outer), middleware(inner)]) as session:
            async with session.get(upstream.url) as response:
                assert isinstance(response, aiohttp.ClientResponse)
                assert isinstance(response.content, aiohttp.StreamReader)
                assert await response.content.readline() == b"one\n"
                assert response.content.read_nowait(1) == b"t"
                assert (outer.status().in_use, inner.status().in_use) == (1, 1)
                upstream.arrivals[0].end_stream()
                assert [line async for line in response.content] == [b"wo\n"]
                assert (outer.status().in_use, inner.status().in_use) == (0, 0)

            await session.get(upstream.url)
            await wait_until_async(lambda: (outer.status().in_use, inner.status().in_use) == (0, 0))

    asyncio.run(main())
