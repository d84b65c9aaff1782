"""Rates, pauses, keys and labels, as the subcommands take and show them."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkheads import KeyOverride, Limits, PerKey, Rate
from tests.cli.test_inspecting import HOSTILE, SHOWN, items, rows
from tests.cli.test_manifests import manifest
from tests.cli.test_run import finish
from tests.support.waiting import wait_until

RATES = [Rate("requests", 600, 3600, 600), Rate("tokens", 1000, 90 * 60, 1000)]


def test_apply_writes_every_limit_and_status_gives_each_back(pools, cli, tmp_path):
    pools.create("llm", 1)
    (tmp_path / "llm.yaml").write_text(
        manifest(
            "llm",
            20,
            "  rates: [{name: tokens, limit: 60000, per: 1m, burst: 5000}]",
            "  maxPause: 2m",
            "  order: FairShare",
            "  perKey:",
            "    rates: [{name: requests, limit: 5, per: 1s}]",
            "    overrides: [{key: premium, maxParallelization: 9, share: 3}, {key: own, rates: []}]",
        )
    )
    assert [rows(cli("apply", "-f", tmp_path))[0][1] for _ in range(2)] == ["configured", "unchanged"]
    overrides = [KeyOverride("premium", 9, share=3), KeyOverride("own", rates=[])]
    assert pools.inspect("llm").status.limits == Limits(
        20,
        rates=[Rate("tokens", 60000, 60, 5000)],
        max_pause=120,
        order="FairShare",
        per_key=PerKey(rates=[Rate("requests", 5, 1)], overrides=overrides),
    )
    (item,) = items(cli("status", "-o", "json"))
    assert (item["order"], item["maxPauseSeconds"]) == ("FairShare", 120)
    assert item["rates"] == [
        {
            "name": "tokens",
            "limit": 60000,
            "perSeconds": 60,
            "burst": 5000,
            "used": 0,
            "spent": 0,
            "refunded": 0,
        }
    ]
    unset = {"maxParallelization": None, "maxQueueing": None}
    assert item["perKey"] == unset | {
        "rates": [{"name": "requests", "limit": 5, "perSeconds": 1, "burst": None}],
        "overrides": [
            unset | {"key": "premium", "maxParallelization": 9, "rates": None, "share": 3},
            unset | {"key": "own", "rates": [], "share": 1},
        ],
    }


def test_status_and_top_show_the_rates_in_use_and_a_pause(pools, cli):
    pools.create("plain", 2).acquire().release()
    with pools.create("quota", 5, rates=RATES, max_pause=7200).permit(cost={"tokens": 900}) as permit:
        permit.settle({"tokens": 700})
        permit.overloaded(retry_after=3629)
    wait_until(lambda: pools.use("quota") == (0, 0))

    heading, plain, quota = rows(cli("status"))
    assert (heading[:3], heading[-1]) == (["NAME", "STATE", "PAUSE"], "RATES")
    assert (plain[:3], plain[-1]) == (["plain", "Open", "-"], "-")
    assert quota[:3] == ["quota", "Paused", "1h00m"]
    assert " ".join(quota).endswith("1/600 requests per 1h, 700/1000 tokens per 1h30m")
    (item,) = items(cli("status", "quota", "-o", "json"))
    assert (item["overloads"], item["pausedForSeconds"]) == (1, pytest.approx(3600, abs=29))
    assert [item["rates"][1][field] for field in ("used", "spent", "refunded")] == [700, 900, 200]

    _, busiest, _ = rows(cli("top", "--count", 1))
    assert (busiest[:3], busiest[-2:]) == (["quota", "Paused", "1h00m"], ["70%", "tokens"])


def test_status_by_key_shows_the_busiest_keys_with_their_own_limits(pools, cli):
    per_key = PerKey(2, overrides=[KeyOverride("premium", 3, 5, share=4)])
    llm = pools.create("llm", 9, 9, per_key=per_key, order="FairShare", max_pause=7200)
    assert "no key holds" in cli("status", "--by-key").stderr
    with llm.permit(key="banned") as permit:
        permit.overloaded(retry_after=3629, scope="key")
    with ThreadPoolExecutor() as threads, llm.acquire(), llm.acquire(key=HOSTILE, weight=2):
        with llm.acquire(key="premium", weight=3):
            threads.submit(llm.guard(lambda: None, key="premium"))
            wait_until(lambda: pools.use("llm") == (6, 1))
            assert rows(cli("status", "llm", "--by-key")) == [
                ["IN-USE", "QUEUED", "SHARE", "PAUSE", "KEY"],
                ["3/3", "1/5", "4", "-", "premium"],
                ["2/2", "0", "1", "-", SHOWN],
                ["0/2", "0", "1", "1h00m", "banned"],
            ]
            first, second = items(cli("status", "--keys", 2, "-o", "json"))
    assert first == {
        "namespace": pools.namespace,
        "name": "llm",
        "key": "premium",
        "inUse": 3,
        "queued": 1,
        "pausedForSeconds": 0,
        "maxParallelization": 3,
        "maxQueueing": 5,
        "share": 4,
    }
    assert second["key"] == HOSTILE


def test_keys_are_shown_where_nothing_limits_them(pools, cli):
    with pools.create("llm", 9).acquire(key=""):
        assert rows(cli("status", "--by-key"))[1] == ["llm", "1", "0", '""']


def test_holders_shows_each_permits_id_and_its_label_as_text_or_else_its_site(pools, cli):
    jobs = pools.create("jobs", 2)
    with jobs.permit(label=HOSTILE) as labelled, jobs.permit() as plain:
        site = f"test_rates.py:{sys._getframe().f_lineno - 1}"
        shown = {row[0]: row[-1] for row in rows(cli("holders", "jobs"))}
        listed = {item["id"]: item for item in items(cli("holders", "-o", "json"))}
        assert (shown[labelled.id], listed[labelled.id]["label"]) == (SHOWN, HOSTILE)
        assert shown[plain.id].endswith(site)
        assert (listed[plain.id]["label"], listed[plain.id]["site"]) == (None, shown[plain.id])


def test_run_spends_its_cost_under_its_label_and_says_when_to_try_again(pools, start):
    pools.create("llm", 2, rates=RATES)
    show_holders = ("--", sys.executable, "-m", "bulkheads", "holders", "-o", "json")
    costs = ("--cost", "tokens=900", "--cost", "requests=0")
    code, out, _ = finish(start("run", "llm", *costs, "--label", "nightly report", *show_holders))
    assert (code, json.loads(out)["items"][0]["label"]) == (0, "nightly report")
    assert pools.inspect("llm").status.rates_used == {"requests": 0, "tokens": 900}
    code, out, err = finish(start("run", "llm", *costs, "--", "echo", "ran"))
    assert (code, out) == (75, "")
    assert "a rate is used up" in err
    assert "try again in 1h" in err


@pytest.mark.parametrize(
    ("costs", "cause"),
    [
        (["tokens"], "as in tokens=1200, not 'tokens'"),
        (["tokens=1.5"], "a whole number"),
        (["tokens=-1"], "the cost in tokens must be from 0"),
        ([f"tokens={10**13}"], "the cost in tokens must be from 0"),
        (["=1"], "not a valid name"),
        (["a=1", "a=2"], "'a' is named more than once"),
    ],
)
def test_a_bad_cost_is_refused_by_name(cli, costs, cause):
    result = cli("run", "llm", *(f"--cost={cost}" for cost in costs), "--", "true")
    assert result.exit_code == 2
    assert cause in result.stderr
