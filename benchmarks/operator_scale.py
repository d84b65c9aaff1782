"""The chart's two operators, 2,000 Bulkheads and 200 client namespaces.

python -m benchmarks.operator_scale (Linux only)
"""

import itertools
import json
import multiprocessing
import re
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import report
from benchmarks.harness.resizes import BULKHEADS, Api, time_resizes
from bulkheads import Bulkhead, Client
from bulkheads.pool.admin import PoolAdmin
from bulkheads.pool.scripts import keys_of
from bulkheads.pool.state import PoolState
from bulkheads_operator.sandbox import ApiServer, RedisServer, exit_on_signals
from bulkheads_operator.sandbox.ports import HOST
from bulkheads_operator.sandbox.process import Process
from tests.chart.release import Release
from tests.support.waiting import wait_until

CLIENT_LABELS = {"bulkheads.dev/client": "true"}
PATIENCE = 180
WINDOW = 10
"""Seconds over which API writes are counted."""
SECONDS_PER_LAP = 2
"""How often the load changes the use of every bulkhead."""
LOAD_PROCESSES = 4
"""Each renews a lease for each of its bulkheads, and one alone falls behind on a busy machine."""


def keep_busy(url: str, names: list[str]) -> None:
    """Hold one to three permits of every bulkhead, and keep changing how many."""
    client = Client(url, namespace="default")
    held = {Bulkhead(name, client=client): [] for name in names}
    due = time.monotonic()
    for lap in itertools.count():
        for bulkhead, permits in held.items():
            while len(permits) > lap % 3 + 1:
                permits.pop().release()
            while len(permits) < lap % 3 + 1:
                permits.append(bulkhead.acquire())
            due += SECONDS_PER_LAP / len(names)
            if (ahead := due - time.monotonic()) > 0.005:
                time.sleep(ahead)


@contextmanager
def load(url: str, names: list[str]) -> Iterator[None]:
    """Starts the block once every one of these bulkheads is in use."""
    shares = [names[first::LOAD_PROCESSES] for first in range(LOAD_PROCESSES)]
    spawn = multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=keep_busy, args=(url, share)) for share in shares if share]

    def check() -> None:
        if not all(process.is_alive() for process in processes):
            raise RuntimeError("the load stopped")

    def all_in_use() -> bool:
        check()
        pools = admin.inspect_all(f"default/{name}" for name in names).values()
        return all(isinstance(pool, PoolState) and pool.status.in_use for pool in pools)

    with ExitStack() as stack:
        admin = stack.enter_context(PoolAdmin(url))
        for process in processes:
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        wait_until(all_in_use, PATIENCE, interval=1)
        yield
        check()


def api_writes(api: Api) -> float:
    """The API server's own count of writes to Bulkheads, Events and Secrets, refused ones too."""
    lines = re.findall(
        r"^apiserver_request_total\{.*\n", api.request("GET", "/metrics").decode(), re.MULTILINE
    )
    return sum(
        sample.value
        for family in text_string_to_metric_families("".join(lines))
        for sample in family.samples
        if sample.labels["resource"] in ("bulkheads", "events", "secrets")
        and sample.labels["verb"] not in ("GET", "LIST", "WATCH")
    )


def writes_per_second(api: Api) -> float:
    began, before = time.monotonic(), api_writes(api)
    time.sleep(WINDOW)
    return (api_writes(api) - before) / (time.monotonic() - began)


def count_ready(api: Api) -> int:
    items = json.loads(api.request("GET", BULKHEADS))["items"]
    conditions = (each for item in items for each in item["status"].get("conditions", ()))
    return sum((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def count_secrets(api: Api) -> int:
    found = api.request("GET", "/api/v1/secrets?fieldSelector=metadata.name=bulkheads-redis")
    return len(json.loads(found)["items"])


def count_events(api: Api) -> int:
    return len(json.loads(api.request("GET", "/api/v1/namespaces/default/events"))["items"])


def add_client_namespace(api: Api, name: str) -> None:
    api.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": CLIENT_LABELS}})


def measure_start(api: Api, operators: list[Process], names: list[str], namespaces: int) -> None:
    for operator in operators:
        operator.kill()
    secrets = count_secrets(api) + namespaces
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: api.create(name, maxParallelization=5), names))
        list(threads.map(lambda index: add_client_namespace(api, f"client-{index}"), range(namespaces)))

        def seconds_until_all_have_secrets() -> float:
            wait_until(lambda: count_secrets(api) == secrets, PATIENCE, interval=0.5)
            return time.monotonic() - began

        began = time.monotonic()
        handing_out = threads.submit(seconds_until_all_have_secrets)
        list(threads.map(Process.start, operators))
        # Listing them all would slow what is timed, so that only confirms what the logs say.
        wait_until(
            lambda: sum(each.log().count("Created with") for each in operators) >= len(names),
            PATIENCE,
            interval=0.1,
        )
        wait_until(lambda: count_ready(api) == len(names), PATIENCE, interval=1)
    report.bounded(f"All {len(names)} Ready after the operators' start, s", time.monotonic() - began, 30)
    report.bounded(f"All {namespaces} Secrets after the same start, s", handing_out.result(), 30)

    wait_until(lambda: count_events(api) >= len(names), PATIENCE, interval=2)
    time.sleep(2)
    report.bounded("API writes a second, idle", writes_per_second(api), 0)


def measure_under_load(api: Api, url: str, operators: list[Process], names: list[str], rounds: int) -> None:
    with load(url, names[1:]), Client(url, namespace="default") as client:
        report.bounded("API writes a second, all busy", writes_per_second(api), 20)
        delays = time_resizes(api, Bulkhead(names[0], client=client), rounds, pause=0.03)
        label = f"Resize with all busy, p99 of {rounds} (median {statistics.median(delays):.1f}), ms"
        report.bounded(label, report.p99(delays), 100)

        before, began = count_secrets(api), time.monotonic()
        add_client_namespace(api, "latecomer")
        wait_until(lambda: count_secrets(api) > before, PATIENCE, interval=0.1)
        report.bounded("One more namespace's Secret, all busy, s", time.monotonic() - began, 10)

        began = time.monotonic()
        operators[0].credentials("rotate", "--all").check_returncode()
        report.bounded("`credentials rotate --all`, all busy, s", time.monotonic() - began, 60)
        for operator in operators:
            urllib3.request("GET", f"http://{HOST}:{operator.port}/metrics", timeout=60)


def measure_flush(server: RedisServer, names: list[str]) -> None:
    keys = [keys_of(f"default/{name}")[0] for name in names]
    with server.client() as redis:
        redis.flushall()
        began = time.monotonic()
        wait_until(lambda: redis.exists(*keys) == len(names), PATIENCE, interval=0.05)
    report.bounded("All limits restored after a flush, s", time.monotonic() - began, 5)


def peak_megabytes(process: Process) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024 / 1e6


def main() -> None:
    parser = report.options(__doc__, rounds=300, seconds=None)
    parser.add_argument("--bulkheads", type=int, default=2000)
    parser.add_argument("--namespaces", type=int, default=200)
    options = parser.parse_args()
    names = [f"bulkhead-{index}" for index in range(options.bulkheads)]
    report.heading("Case", "Measured", "Target")
    with exit_on_signals(), ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        api_server = stack.enter_context(ApiServer(directory / "api-server"))
        api, release = Api(api_server), Release(api_server, "default", directory, shows_logs=False)
        release.deploy(clientNamespaces=["default"], clientNamespaceSelector={"matchLabels": CLIENT_LABELS})
        server, first = stack.enter_context(release.running())
        operators = [first, stack.enter_context(release.operator(server))]
        url = release.client_url("default", server)

        measure_start(api, operators, names, options.namespaces)
        measure_under_load(api, url, operators, names, options.rounds)
        measure_flush(server, names)
        peak = max(map(peak_megabytes, operators))
        report.bounded("An operator's peak resident memory, with a scrape, MB", peak, 200)


if __name__ == "__main__":
    main()
