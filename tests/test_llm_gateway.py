"""examples/llm_gateway: its claims hold, and its provider and its checks can say no."""

import asyncio
import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

EXAMPLE = Path(__file__).parents[1] / "examples" / "llm_gateway"


@pytest.fixture
def example(monkeypatch):
    """Imports one of the example's modules, whose plain names must not outlive the test."""
    monkeypatch.syspath_prepend(EXAMPLE)
    yield importlib.import_module
    for file in EXAMPLE.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.mark.long
@pytest.mark.timeout(400)
def test_every_claim_holds_while_a_gateway_and_redis_are_killed():
    with subprocess.Popen([sys.executable, EXAMPLE / "run.py"], stdout=subprocess.PIPE, text=True) as run:
        try:
            output = run.communicate(timeout=360)[0]
        finally:
            run.terminate()  # It stops its servers on SIGTERM.
    print(output)

    assert run.returncode == 0
    assert (output.count("Holds: "), output.count(" is killed")) == (4, 2)


def test_the_provider_answers_429_past_its_calls_at_once(example):
    async def statuses():
        app = web.Application()
        app.router.add_post("/", example("provider").Provider().complete)
        async with TestClient(TestServer(app)) as client:
            calls = (client.post("/", json={"id": "", "tenant": ""}) for _ in range(40))
            return {reply.status for reply in await asyncio.gather(*calls)}

    assert asyncio.run(statuses()) == {200, 429}


@pytest.mark.parametrize(
    ("count", "tokens", "quota"), [(600, 1, "requests a minute"), (200, 300, "tokens a minute")]
)
def test_the_provider_counts_any_minute(example, count, tokens, quota):
    provider = example("provider").Provider()
    provider.calls = [example("provider").Call("", "", 30, tokens)] * (count - 1)
    assert provider.quota_exceeded(tokens, now=89) is None

    provider.calls.append(provider.calls[0])
    assert provider.quota_exceeded(tokens, now=89) == quota
    assert provider.quota_exceeded(tokens, now=91) is None


def test_each_claim_can_fail(example):
    claims, call, request = example("claims"), example("provider").Call, example("tenants").Request
    one_round = [call("", name, 1, 9000) for name in ("flood", "acme", "globex", *["premium"] * 3)]
    quiet = [request("asked", "quiet", sent=0, ended=3)]

    def verdicts(calls):
        calls = [*calls, call("asked", "quiet", 2, 0)]
        served = [each for each in calls if not each.exceeded]
        return [
            claims.no_call_is_refused(calls).holds,
            claims.the_quota_is_used(served, seconds=60, outage=0).holds,
            claims.busy_tenants_get_their_shares(served).holds,
            claims.the_quiet_tenant_waits_one_turn(served, quiet).holds,
        ]

    assert verdicts(one_round) == [True, True, True, True]
    assert verdicts([*one_round, call("", "flood", 1, 1, "calls at once")]) == [False, True, True, True]
    assert verdicts(one_round[:-1]) == [True, False, False, True]
    assert verdicts([*one_round, call("", "flood", 1, 1)]) == [True, True, True, False]
