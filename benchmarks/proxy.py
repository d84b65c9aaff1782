"""What `bulkheads proxy` costs, beside no proxy and beside nginx: python -m benchmarks.proxy

wrk asks nginx for 100 bytes. Each proxy has one core, and wrk, the upstream and Redis share the others.
"""

import re
import resource
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.harness import nginx, report
from benchmarks.harness.bench_redis import running_redis
from benchmarks.harness.cores import MEASURED, OTHERS, running_on
from bulkheads_operator.sandbox.programs import Program
from tests.proxy.rig import running_proxy
from tests.support.background import in_background
from tests.support.pools import Pools
from tests.support.upstream import Upstream
from tests.support.waiting import wait_until

WRK = Program("wrk", "4.2.0", "wrk")
CONNECTIONS = 50
WAITERS = 5000
GIBIBYTE, MEBIBYTE = 1 << 30, 1 << 20
BARE, OURS, NO_PERMIT = "No proxy", "bulkheads proxy", "The same, with the permit taken out"


@contextmanager
def proxy_of(pools, upstream_url, **options):
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        with running_on(MEASURED):
            proxy = stack.enter_context(running_proxy(Path(directory), pools.env, upstream_url, **options))
        yield proxy


def load(url, connections, seconds):
    """Requests a second, and the median latency in milliseconds."""
    command = [
        WRK.path(),
        "--threads=1",
        f"--connections={connections}",
        f"--duration={seconds:.0f}s",
        "--latency",
    ]
    output = subprocess.run([*command, url], capture_output=True, text=True, check=True).stdout
    assert not re.search("Non-2xx|Socket errors", output), output
    median, unit = re.search(r"50%\s+([0-9.]+)(us|ms|s)", output).groups()
    rate = float(re.search(r"Requests/sec:\s+(\S+)", output)[1])
    return rate, float(median) * {"us": 0.001, "ms": 1, "s": 1000}[unit]


def small_requests(pools, options):
    with ExitStack() as stack:
        urls = {BARE: stack.enter_context(nginx.serving())}
        with running_on(MEASURED):
            urls["nginx with limit_conn"] = stack.enter_context(nginx.limiting(urls[BARE], 2 * CONNECTIONS))
        for name, module in ((OURS, "bulkheads"), (NO_PERMIT, "benchmarks.harness.proxy_without_permits")):
            urls[name] = "http://{}:{}".format(
                *stack.enter_context(proxy_of(pools, urls[BARE], module=module)).address
            )
        rates, latencies = {name: [] for name in urls}, {name: [] for name in urls}
        for _ in range(options.rounds):
            for name, url in urls.items():
                latencies[name].append(load(url, 1, options.seconds)[1])
                rates[name].append(load(url, CONNECTIONS, options.seconds)[0])

    report.heading(
        "Through", "Median latency of 1 connection, ms", f"Requests a second, {CONNECTIONS} connections"
    )
    for name in urls:
        report.row(name, report.with_spread(latencies[name], ".3f"), report.with_spread(rates[name]))
    added = statistics.median(
        ours - bare for ours, bare in zip(latencies[OURS], latencies[BARE], strict=True)
    )
    rate, shares = statistics.median(rates[OURS]), report.ratios(rates[OURS], rates[NO_PERMIT])
    report.heading("Figure", "Value", "Target")
    report.row("Added latency, ms", f"{added:.2f}", report.at_most(added, 1))
    report.row("Requests a second", f"{rate:,.0f}", report.at_least(rate, 3000))
    share = statistics.median(shares)
    report.row(
        "Share of the speed without permits", report.with_spread(shares, ".2f"), report.at_least(share, 0.8)
    )


def peak_megabytes(proxy):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1])
        * 1024
        / 1e6
    )


def send_a_gibibyte(connection):
    for _ in range(GIBIBYTE // MEBIBYTE):
        connection.sendall(bytes(MEBIBYTE))


def large_bodies(pools):
    length = f"Content-Length: {GIBIBYTE}"
    with Upstream() as upstream, proxy_of(pools, upstream.url) as proxy:
        report.row("Peak memory at rest, MB", f"{peak_megabytes(proxy):.1f}", "")
        began = time.monotonic()
        client = proxy.send("/", length, method="POST")
        in_background(send_a_gibibyte, client.socket)
        arrival = upstream.next()
        assert sum(map(len, arrival.pieces())) == GIBIBYTE
        arrival.connection.sendall(f"HTTP/1.1 200 OK\r\n{length}\r\n\r\n".encode())
        in_background(send_a_gibibyte, arrival.connection)
        assert sum(map(len, client.response().pieces())) == GIBIBYTE
        report.row("Seconds for 1 GiB up and 1 GiB down", f"{time.monotonic() - began:.1f}", "")
        report.bounded("Peak memory after that, MB", peak_megabytes(proxy), 100)


def waiting_connections(pools):
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * WAITERS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    bulkhead = pools.create("crowded", CONNECTIONS, WAITERS)
    with nginx.serving() as upstream_url, proxy_of(pools, upstream_url, name="crowded") as proxy:
        with bulkhead.permit(weight=CONNECTIONS):
            clients = [proxy.send() for _ in range(WAITERS)]
            wait_until(lambda: pools.use("crowded") == (CONNECTIONS, WAITERS), 60)
            report.row(
                f"Peak memory with {WAITERS:,} connections in the queue, MB",
                f"{peak_megabytes(proxy):.1f}",
                "",
            )
        began = time.monotonic()
        served = sum(client.response().status == 200 for client in clients)
        report.row("Of those, served once slots were free", f"{served:,}", report.at_least(served, WAITERS))
        report.row("Seconds for that", f"{time.monotonic() - began:.1f}", "")


def main():
    options = report.options(__doc__, seconds=2).parse_args()
    with running_on(OTHERS), running_redis() as redis, Pools(redis.url) as pools:
        pools.env["PYTHONPATH"] = str(Path(__file__).parents[1])
        pools.create("api", 2 * CONNECTIONS)
        small_requests(pools, options)
        large_bodies(pools)
        waiting_connections(pools)


if __name__ == "__main__":
    main()
