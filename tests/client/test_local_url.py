"""BULKHEADS_REDIS_URL=local:PATH, for a laptop with no Redis."""

import os
import pickle
import subprocess
import sys

import pytest

from bulkheads import Bulkhead, BulkheadNotFoundError, BulkheadRejectedError, Client, Reason


def manifest(name, spec="{maxParallelization: 1}", namespace=None):
    metadata = f"{{name: {name}, namespace: {namespace or 'null'}}}"
    return f"---\napiVersion: bulkheads.dev/v1\nkind: Bulkhead\nmetadata: {metadata}\nspec: {spec}\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("BULKHEADS_NAMESPACE", raising=False)
    monkeypatch.setenv("BULKHEADS_REDIS_URL", f"local:{tmp_path}")
    return tmp_path


def reason_for(bulkhead):
    with pytest.raises(BulkheadRejectedError) as caught:
        bulkhead.acquire()
    return caught.value.reason


def test_the_files_limits_hold_and_the_log_says_once_that_they_are_local(folder, caplog):
    rates = "{maxParallelization: 5, rates: [{name: requests, limit: 1, per: 1h}]}"
    (folder / "a.yaml").write_text(manifest("payments") + "---\napiVersion: v1\nkind: Service\n")
    (folder / "b.yaml").write_text(manifest("llm", rates))
    with Bulkhead("payments").acquire(), Bulkhead("llm").acquire():
        assert reason_for(Bulkhead("default/payments")) is Reason.FULL
        assert reason_for(Bulkhead("llm")) is Reason.RATE
        assert Bulkhead("payments").wait_ready(0).in_use == 1
    assert Bulkhead("payments").status().in_use == 0
    assert ["this process only" in message for message in caplog.messages] == [True]


def test_a_name_finds_its_only_namesake_unless_the_namespace_is_set(folder, monkeypatch):
    (folder / "a.yaml").write_text(manifest("payments", namespace="shop"))
    with Bulkhead("payments").acquire():
        assert reason_for(Bulkhead("shop/payments")) is Reason.FULL
    monkeypatch.setenv("BULKHEADS_NAMESPACE", "other")
    with pytest.raises(BulkheadNotFoundError):
        Bulkhead("payments").acquire()


@pytest.mark.parametrize("ask", [Bulkhead.acquire, Bulkhead.status])
def test_a_bulkhead_that_the_files_lack_is_not_let_through(folder, ask):
    (folder / "a.yaml").write_text(manifest("payments"))
    with pytest.raises(BulkheadNotFoundError) as caught:
        ask(Bulkhead("paymnets", when_unavailable="allow"))
    assert caught.value.__notes__ == [f"local:{folder} declares only default/payments."]


@pytest.mark.parametrize(
    ("path", "cause"),
    [("", "needs the path"), ("missing.yaml", "No such file"), (".", "maxParallelization"), ("-", "No such")],
)
def test_a_bad_path_or_file_is_named(folder, monkeypatch, path, cause):
    (folder / "a.yaml").write_text(manifest("payments", "{maxParallelization: -1}"))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("BULKHEADS_REDIS_URL", f"local:{path}")
    with pytest.raises(ValueError, match=f"BULKHEADS_REDIS_URL: .*{cause}"):
        Bulkhead("payments", when_unavailable="allow").acquire()


def test_a_client_takes_the_url_and_goes_to_another_process_with_it(folder, monkeypatch):
    (folder / "a.yaml").write_text(manifest("payments"))
    monkeypatch.chdir(folder)
    with Client("local:a.yaml", namespace="shop") as client:
        bulkhead = Bulkhead("payments", client=client)
        assert (bulkhead.name, repr(client)) == ("shop/payments", f"<Client of local:{folder}/a.yaml>")
        program = "import pickle, sys; pickle.load(sys.stdin.buffer).acquire().release()"
        with bulkhead.acquire():
            subprocess.run([sys.executable, "-c", program], input=pickle.dumps(bulkhead), cwd="/", check=True)


def test_the_command_says_that_it_needs_a_redis(folder):
    command = [sys.executable, "-m", "bulkheads", "run", "payments", "--", "true"]
    done = subprocess.run(command, env=os.environ, capture_output=True, text=True)
    assert done.returncode != 0
    assert "inside one process" in done.stderr
