"""The released version cannot enforce a limit that it does not know, so it must not be let in."""

import re
from contextlib import ExitStack
from itertools import count

import pytest

from bulkheads import KeyOverride, PerKey, Rate
from tests.faults.scene import stays
from tests.support.waiting import wait_until
from tests.upgrade.side_by_side.rollout import Rollout
from tests.upgrade.side_by_side.versions import RELEASED

NEW_LIMITS = {
    "rates": {"rates": [Rate("calls", 1, 3600)]},
    "keys' rates": {"per_key": PerKey(rates=[Rate("calls", 1, 3600)])},
    "overrides": {"per_key": PerKey(overrides=[KeyOverride("a", 0)])},
    "fair share": {"order": "FairShare"},
}
OLD_LIMITS = {"rates": [], "per_key": None, "order": "Arrival"}


class ReleasedClient:
    def __init__(self, process):
        self._process, self._numbers = process, count()

    def begin_call(self, key=""):
        self._number = next(self._numbers)
        draft = self._process.directory / "draft"
        draft.write_text(key)
        draft.rename(draft.with_name(f"{self._number}.cue"))

    def outcome(self):
        return wait_until(lambda: re.search(rf"^{self._number} (\w+)$", self._process.log(), re.M), 60)[1]

    def call(self, key=""):
        self.begin_call(key)
        return self.outcome()


@pytest.fixture
def released_client(pools, tmp_path):
    numbers = count()

    def start(when_unavailable="allow"):
        directory = tmp_path / str(next(numbers))
        directory.mkdir()
        module = f"{__package__}.call_on_cue"
        process = RELEASED.process("client", directory, module, "pool", when_unavailable, env=pools.env)
        RELEASED.assert_run_by(stack.enter_context(process))
        return ReleasedClient(process)

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("when_unavailable", ["reject", "allow"])
def test_a_new_limit_refuses_released_clients_until_it_is_removed(pools, released_client, when_unavailable):
    bulkhead = pools.create("pool", 5)
    running = released_client(when_unavailable)
    for limits in NEW_LIMITS.values():
        wait_until(lambda: running.call("a") == "ran")
        pools.resize("pool", **limits)
        admitted = bulkhead.status().admitted

        for client in (running, running, released_client(when_unavailable)):
            assert client.call("a") == "misconfigured"

        assert bulkhead.status().admitted == admitted
        pools.resize("pool", **OLD_LIMITS)


def test_a_released_waiter_that_a_new_rate_finds_in_the_queue_does_not_run_past_it(pools, released_client):
    bulkhead = pools.create("pool", 0, 5)
    clients = [released_client(), released_client()]
    for client in clients:
        client.begin_call()
    wait_until(lambda: pools.use("pool") == (0, 2))

    pools.resize("pool", max_parallelization=5, **NEW_LIMITS["rates"])

    assert [client.outcome() for client in clients].count("ran") <= 1
    assert bulkhead.status().rates_used["calls"] <= 1


@pytest.mark.parametrize("scope", ["bulkhead", "key"])
def test_released_clients_do_not_trip_on_a_pause(pools, released_client, scope):
    bulkhead, client = pools.create("pool", 1, 5), released_client("reject")
    with bulkhead.permit(key="a", label="new") as permit:
        client.begin_call("a")
        wait_until(lambda: pools.use("pool") == (1, 1))
        permit.overloaded(2, scope=scope)

    assert (client.outcome(), client.call("a"), client.call()) == ("ran", "ran", "ran")
    bulkhead.acquire(key="a").release()
    wait_until(lambda: pools.use("pool") == (0, 0))


@pytest.mark.timeout(200)
def test_a_released_operator_beside_a_new_one_does_not_lift_a_rate(tmp_path):
    rates = [{"name": "calls", "limit": 1, "per": "1h"}]
    with Rollout(tmp_path) as rollout:
        rollout.start_new_operator()

        def has_rates():
            return rollout.pools()[0].status.limits.rates

        # The released one may write first, and the new one then adds what that left out.
        rollout.resize(0, {"maxParallelization": 5, "rates": rates})
        wait_until(has_rates)
        rollout.resize(0, {"maxParallelization": 6, "rates": rates})

        stays(has_rates, 3)
        assert rollout.pools()[0].status.max_parallelization == 6
        rollout.operators[0].check()
