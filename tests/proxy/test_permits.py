"""How requests take, wait for and give back their permits."""

import pytest

from bulkheads import Bulkhead
from bulkheads.spec import Rate
from tests.support.background import in_background
from tests.support.waiting import wait_until


def test_the_proxy_shares_its_limit_with_python_and_refuses_with_503(proxy, upstream, api):
    upstream.answer_all()
    with Bulkhead("api", client=api.client).permit():
        client = proxy.send()
        response = client.response()
        assert (response.status, response.header("Retry-After")) == (503, "1")
        assert (response.header("Proxy-Status"), upstream.arrivals) == ("bulkheads", [])
        response.body()
        assert proxy.send("/_bulkheads/health").response().status == 200
    wait_until(lambda: api.use("api") == (0, 0))
    assert client.send().response().status == 200


def test_a_client_that_has_its_response_finds_the_slot_free(proxy, upstream):
    upstream.answer_all(200, bytes(300_000))
    for _ in range(20):
        response = proxy.send().response()
        assert (response.status, len(response.body())) == (200, 300_000)


@pytest.mark.parametrize(("sent", "key"), [("acme", "acme"), ("caf\xc3\xa9", "café"), ("", None)])
def test_a_header_gives_the_key_and_the_path_the_label(proxy, upstream, api, sent, key):
    proxy.send("/reports?token=secret", f"x-tenant: {sent}")
    assert upstream.next().header("X-Tenant") == sent
    assert [(claim.key, claim.label) for claim in api.claims("api")] == [(key, "GET /reports")]


def test_a_key_that_is_not_utf_8_does_no_harm(proxy, upstream):
    upstream.answer_all()
    assert proxy.send("/", "X-Tenant: \xff").response().status == 200


@pytest.mark.parametrize("size", [0, 5_000_000])
def test_a_client_that_leaves_the_queue_gives_up_its_place(proxy, upstream, api, size):
    api.resize("api", max_queueing=1)
    proxy.send()
    upstream.next()
    leaver = proxy.send(method="POST", body=bytes(size))
    wait_until(lambda: api.use("api") == (1, 1))
    leaver.close()
    wait_until(lambda: api.use("api") == (1, 0))
    assert len(upstream.arrivals) == 1


def test_a_queued_upload_arrives_whole_even_if_it_is_too_large_to_read_ahead(proxy, upstream, api):
    api.resize("api", max_queueing=1)
    proxy.send()
    holder = upstream.next()
    body = bytes(range(251)) * 80_000
    in_background(lambda: proxy.send(method="POST", body=body))
    wait_until(lambda: api.use("api") == (1, 1))
    holder.answer()
    assert upstream.next().body() == body


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_client_that_leaves_gives_up_its_permit_and_its_request(proxy, upstream, api, has_begun):
    client = proxy.send()
    arrival = upstream.next()
    if has_begun:
        arrival.begin_stream()
        assert next(client.response().pieces()) == b"first"
    client.close()
    arrival.wait_for_hang_up()
    wait_until(lambda: api.use("api") == (0, 0))


def test_a_request_whose_permit_is_revoked_is_cut_off(proxy, upstream, api):
    client = proxy.send()
    arrival = upstream.next()
    api.revoke("api")
    arrival.wait_for_hang_up()
    response = client.response()
    assert (response.status, b"permit was lost" in response.body()) == (504, True)


def test_the_second_attempt_after_a_broken_connection_takes_a_second_permit(proxy, upstream, api):
    client = proxy.send()
    first = upstream.next()
    (first_claim,) = api.claims("api")
    first.hang_up()
    second = upstream.next()
    assert [claim.id for claim in api.claims("api")] not in ([], [first_claim.id])
    second.answer(201)
    assert client.response().status == 201


def test_retry_after_reaches_the_client_and_pauses_what_it_is_told_to(start_proxy, own_upstream, pools):
    pools.create("api", 1)
    proxy = start_proxy(own_upstream.url, "--key-header", "X-Tenant", "--pause-scope", "key")
    own_upstream.answer_all(429, headers=["Retry-After: 50"])
    for tenant in ("one", "two"):
        response = proxy.send("/", f"X-Tenant: {tenant}").response()
        assert (response.status, response.header("Retry-After")) == (429, "50")
    refused = proxy.send("/", "X-Tenant: one").response()
    assert refused.status == 503
    assert 20 < int(refused.header("Retry-After")) <= 50


def test_a_request_spends_its_cost_and_a_refusal_says_when_the_rate_has_room(
    start_proxy, own_upstream, pools
):
    pools.create("api", 5, rates=(Rate("tokens", limit=1000, per=3600, burst=100),))
    proxy = start_proxy(own_upstream.url, "--cost", "tokens=100", "--priority", "7")
    proxy.send()
    own_upstream.next()
    assert [claim.priority for claim in pools.claims("api")] == [7]
    refused = proxy.send().response()
    assert (refused.status, int(refused.header("Retry-After")) > 100) == (503, True)


@pytest.mark.parametrize(("policy", "status"), [("reject", 503), ("allow", 200)])
def test_without_redis_it_starts_is_healthy_and_follows_its_policy(
    start_proxy, own_upstream, redis_server, policy, status
):
    redis_server.kill()
    own_upstream.answer_all()
    proxy = start_proxy(own_upstream.url, "--when-unavailable", policy, "--redis-url", redis_server.url)
    assert proxy.send("/_bulkheads/health").response().status == 200
    response = proxy.send().response()
    assert response.status == status
    assert b"edis" not in response.body()


def test_on_a_laptop_it_takes_its_limit_from_a_file(start_proxy, own_upstream, tmp_path):
    manifest = tmp_path / "api.yaml"
    manifest.write_text(
        "{apiVersion: bulkheads.dev/v1, kind: Bulkhead, metadata: {name: api}, spec: {maxParallelization: 1}}"
    )
    proxy = start_proxy(own_upstream.url, env={"BULKHEADS_REDIS_URL": f"local:{manifest}"})
    proxy.send()
    own_upstream.next()
    assert proxy.send().response().status == 503
