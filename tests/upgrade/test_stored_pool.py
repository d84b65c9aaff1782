"""A pool that the released code stored, with holders and waiters, opens whole."""

import json

import pytest

from bulkheads.pool.admin import PoolAdmin
from tests.support.programs import REDIS_BUILDS
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until
from tests.upgrade import stored_pool

POOL = json.loads(stored_pool.FIXTURE.read_text())
RECORDS = POOL["stored"]["state"]
SESSION_LENGTH = 12


@pytest.fixture(params=REDIS_BUILDS, ids=lambda build: f"{build.executable} {build.version}")
def server(request, tmp_path):
    with RedisServer(tmp_path, build=request.param) as server:
        yield server


@pytest.fixture
def redis(server):
    with server.client(decode_responses=True) as redis:
        yield redis


@pytest.fixture
def hints(redis):
    """Listens for each stored session, as its process did."""
    with redis.pubsub() as hints:
        for field in RECORDS:
            if field.startswith("s:"):
                hints.ssubscribe(channel_of(field.removeprefix("s:")))
                assert hints.get_message(timeout=15)["type"] == "ssubscribe"
        yield hints


@pytest.fixture
def admin(server, redis, hints):
    with PoolAdmin(server.url) as admin:
        stored_pool.load(redis, POOL["stored"])
        stored_pool.renew(redis)
        yield admin


def channel_of(session):
    return f"bulkheads:{{{stored_pool.NAME}}}:{session}"


def only_keys_of(expected, found):
    """`found`, without the fields that later versions have added."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {name: only_keys_of(expected[name], found[name]) for name in expected}
    return found


def test_the_fixture_has_each_kind_of_ticket():
    tickets = [record for field, record in RECORDS.items() if field.startswith("t:")]
    holders, waiters = (
        [each for each in tickets if each["state"] == state] for state in ("holding", "waiting")
    )
    assert RECORDS["origin"]["format"] == 1
    for group in (holders, waiters):
        assert any("key" in ticket for ticket in group)
        assert any(ticket["weight"] > 1 for ticket in group)
    assert len({ticket["priority"] for ticket in waiters}) > 2
    assert any("enclosing" in ticket for ticket in waiters)
    assert any(ticket.get("reason") == "revoked" for ticket in tickets)


def test_its_limits_use_counters_and_claims_read_as_they_did(admin):
    found, expected = stored_pool.describe(admin), POOL["seen"]
    for part in ("limits", "origin"):
        found[part] = only_keys_of(expected[part], found[part])
    assert found == expected


def test_its_waiters_are_served_in_the_same_order_and_told_as_their_version_expects(admin, redis, hints):
    heard = set()

    def has_heard(claim_id):
        while message := hints.get_message():
            heard.update((message["channel"], line) for line in message["data"].splitlines())
        session, (slot, batch) = claim_id[:SESSION_LENGTH], claim_id[SESSION_LENGTH:].split("-")
        return (channel_of(session), f"{slot} {batch} admitted") in heard

    for step in POOL["served"]:
        stored_pool.renew(redis)
        assert stored_pool.revoke(admin, step["revoke"]) == step["admits"]
        wait_until(
            lambda step=step: all(map(has_heard, step["admits"])), message=lambda: f"a grant in {heard}"
        )

    status, before = admin.inspect(stored_pool.NAME).status, POOL["seen"]["use"]
    assert (status.queued, status.admitted) == (0, before["admitted"] + before["queued"])
