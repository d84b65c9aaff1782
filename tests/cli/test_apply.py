"""`bulkheads apply`."""

import json
from pathlib import Path

import pytest

from bulkheads import Bulkhead, Limits
from bulkheads.manifests import read_manifests
from bulkheads.pool.admin import Change, PoolAdmin
from bulkheads.pool.state import Origin
from tests.cli.test_manifests import manifest
from tests.support.pools import Pools
from tests.support.waiting import wait_until


@pytest.fixture
def apply(cli, tmp_path):
    def apply(*documents, flags=(), **env):
        (tmp_path / "in.yaml").write_text("---\n".join(documents))
        return cli("apply", "-f", tmp_path / "in.yaml", *flags, **env)

    return apply


def adopt(pools, name):
    change = Change(
        f"{pools.namespace}/{name}", Limits(9), Origin("prod", "uid", 1), pools.inspect(name).revision
    )
    pools.admin.write(change)


def test_bulkheads_from_stdin_admit_as_soon_as_it_returns(pools, start):
    process = start("apply", "-f", "-")
    service = "apiVersion: v1\nkind: Service\nmetadata: {name: a}\n"
    out, err = process.communicate("---\n".join([manifest("a", 1), service, manifest("b", 2)]), timeout=30)
    assert (process.returncode, out) == (0, f"{pools.namespace}/a created\n{pools.namespace}/b created\n")
    assert "Service (1)" in err
    assert "no operator restores" in err
    Bulkhead("b", client=pools.client).acquire(weight=2, timeout=0).release()
    assert pools.inspect("a").origin == Origin()


def test_it_resizes_under_holders_and_says_what_changed(pools, apply):
    pools.create("same", 1)
    with pools.create("grown", 1).permit() as permit:
        result = apply(manifest("same", 1), manifest("grown", 5), flags=["-o", "json"])
        assert [item["result"] for item in json.loads(result.stdout)["items"]] == ["unchanged", "configured"]
        assert pools.inspect("grown").status.limits == Limits(5)
        assert pools.use("grown") == (1, 0)
        assert not permit.lost


def test_a_dry_run_writes_nothing(pools, apply):
    assert apply(manifest("a", 1), flags=["--dry-run"]).stdout == f"{pools.namespace}/a created (dry run)\n"
    assert pools.inspect("a") is None


def test_one_invalid_document_stops_all_and_each_is_reported(pools, apply):
    result = apply(manifest("good", 1), manifest("low", -1), manifest("text", "ten"))
    assert result.exit_code == 1
    first, second = result.stderr.splitlines()
    assert f"in.yaml, line 8 ({pools.namespace}/low): maxParallelization must be from 0" in first
    assert "whole number" in second
    assert pools.inspect("good") is None


def test_a_pool_that_an_operator_owns_stops_all(pools, apply):
    pools.create("owned", 1)
    adopt(pools, "owned")
    result = apply(manifest("good", 1), manifest("owned", 2))
    assert result.exit_code == 1
    assert f"an operator owns {pools.namespace}/owned" in result.stderr
    assert pools.inspect("owned").status.limits == Limits(9)
    assert pools.inspect("good") is None


def test_a_pool_adopted_between_the_look_and_the_write_is_left_alone(pools, apply, monkeypatch):
    pools.create("owned", 1)
    write_all = PoolAdmin.write_all

    def adopt_first(admin, changes):
        monkeypatch.undo()
        adopt(pools, "owned")
        return write_all(admin, changes)

    monkeypatch.setattr(PoolAdmin, "write_all", adopt_first)
    assert "an operator owns" in apply(manifest("owned", 2)).stderr
    assert pools.inspect("owned").status.limits == Limits(9)


def test_a_namespace_flag_that_contradicts_the_file_is_refused(pools, apply):
    result = apply(manifest("a", 1, namespace="shop"), flags=["-n", pools.namespace])
    assert result.exit_code == 1
    assert "a is in namespace shop" in result.stderr


def test_applying_again_after_a_loss_counts_those_who_still_run(apply, redis_server):
    with Pools(redis_server.url) as pools, pools.create("jobs", 1).permit():
        redis_server.call("FLUSHALL")
        assert apply(manifest("jobs", 1), **pools.env).exit_code == 0
        assert pools.use("jobs") == (1, 0)


def test_watch_applies_edits_and_restores_a_loss_even_while_the_file_is_broken(start, redis_server, tmp_path):
    def save(text):
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").replace(tmp_path / "in.yaml")

    with Pools(redis_server.url) as pools:
        save(manifest("jobs", 1))
        process = start("apply", "--watch", "-f", tmp_path / "in.yaml", env=pools.env)
        assert process.stdout.readline().endswith("/jobs created\n")
        save(manifest("jobs", 2))
        assert process.stdout.readline().endswith("/jobs configured\n")
        save(manifest("jobs", "two"))
        assert "whole number" in process.stderr.readline()
        redis_server.restart()
        assert wait_until(lambda: pools.inspect("jobs")).status.limits == Limits(2)
        process.terminate()
        assert process.wait(30) == 0


@pytest.mark.parametrize("path", ["compose/bulkheads.yaml", "cronjob"])
def test_the_examples_are_valid(path):
    assert list(read_manifests([Path(__file__).parents[2] / "examples" / path], "a").limits) == ["a/reports"]


def test_the_api_server_accepts_the_cronjob_example(api_server):
    example = Path(__file__).parents[2] / "examples/cronjob"
    assert "cronjob.batch/reports" in api_server.kubectl("create", "--dry-run=server", "-f", example).stdout


def test_an_override_is_refused_by_name_and_nothing_is_written(pools, apply):
    override = "apiVersion: bulkheads.dev/v1\nkind: BulkheadOverride\nmetadata: {name: incident}\n"
    result = apply(manifest("a", 1), override)
    assert result.exit_code == 1
    assert "a BulkheadOverride needs the operator" in result.stderr
    assert pools.inspect("a") is None


def test_an_adaptive_limit_is_refused_by_name_and_nothing_is_written(pools, apply):
    result = apply(manifest("a", 1), manifest("b", 5, "  adaptive: {}"))
    assert result.exit_code == 1
    assert "/b: spec.adaptive needs the operator" in result.stderr
    assert pools.inspect("a") is None
