"""The examples run by the commands that their docstrings give."""

import os
import shlex
import subprocess
import sys

import pytest
import yaml

from bulkheads import Limits
from tests.integrations.jobs.rig import QUEUES, ROOT, running
from tests.support.pools import Pools

EXAMPLES = ROOT / "examples" / "jobs"


@pytest.mark.parametrize("kind", QUEUES)
@pytest.mark.long
def test_the_example_builds_its_reports(kind, redis_server, tmp_path):
    example = EXAMPLES / f"{kind}_reports.py"
    (line,) = [line for line in example.read_text().splitlines() if line.startswith(f"    {kind} ")]
    command = ["rq.cli" if kind == "rq" else kind, *shlex.split(line)[1:]]
    resource = yaml.safe_load((EXAMPLES / "bulkhead.yaml").read_text())
    limits = Limits.from_spec(resource["spec"])
    with Pools(redis_server.url) as pools:
        name = resource["metadata"]["name"]
        pools.create(name, limits.max_parallelization, limits.max_queueing, per_key=limits.per_key)
        env = pools.env | {"BROKER_URL": redis_server.url}
        with running(command, env, tmp_path / "log", cwd=EXAMPLES):
            sender = subprocess.run(
                [sys.executable, example], env=os.environ | env, capture_output=True, text=True, timeout=90
            )
    assert sender.stdout.splitlines() == [
        f"{customer}: report for {month}"
        for customer in ("acme", "globex", "initech")
        for month in ("May", "June")
    ], sender.stderr + (tmp_path / "log").read_text()
