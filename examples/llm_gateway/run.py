"""Five tenants share a provider's quotas through two gateways, while a gateway and Redis are killed.

`make llm-gateway` runs this. It fails unless every claim in claims.py holds.
"""

import asyncio
import socket
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import claims
from aiohttp import ClientSession, TCPConnector
from provider import Call
from tenants import BUSY, QUIET, Traffic

from bulkheads import Bulkhead, Client
from bulkheads_operator.sandbox import Process, Sandbox, SandboxError, exit_on_signals
from bulkheads_operator.sandbox.ports import HOST, reserved_port

HERE = Path(__file__).resolve().parent

# In seconds. Redis is lost with more than a whole window before it, and more than a whole one after.
KILL_GATEWAY_AT, KILL_REDIS_AT, END_AT = 40, 100, 180
ROW_EVERY = 15


class Server(Process):
    """One of this folder's programs, on a free port."""

    def __init__(self, name: str, sandbox: Sandbox, script: str, port: int, *arguments: str) -> None:
        command = [sys.executable, str(HERE / script), str(port), *arguments]
        super().__init__(name, command, sandbox.directory, env=sandbox.settings, is_ready=self._listens)
        self.port, self.url = port, f"http://{HOST}:{port}"

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


class Show:
    def __init__(self, sandbox: Sandbox, stack: ExitStack) -> None:
        def serve(name: str, script: str, *arguments: str) -> Server:
            port = stack.enter_context(reserved_port())
            return stack.enter_context(Server(name, sandbox, script, port, *arguments))

        self.sandbox = sandbox
        self.provider = serve("provider", "provider.py")
        self.gateways = [serve(f"gateway-{number}", "gateway.py", self.provider.url) for number in (1, 2)]
        self.llm = Bulkhead("default/llm", client=stack.enter_context(Client(sandbox.redis.url)))
        self.began = self.outage = 0.0

    def declare_bulkhead(self) -> None:
        self.sandbox.api_server.kubectl("apply", "-f", str(HERE / "bulkhead.yaml"))
        self.llm.wait_ready(timeout=60)

    async def run(self) -> list[claims.Claim]:
        async with ClientSession(connector=TCPConnector(limit=0)) as http:
            traffic = Traffic(http, [gateway.url for gateway in self.gateways])
            async with asyncio.TaskGroup() as tasks:
                self.began = time.monotonic()
                calling = tasks.create_task(traffic.run())
                tasks.create_task(self._break_things())
                await self._show_progress(http)
                calling.cancel()
            calls = await self._providers_calls(http)
        served = [call for call in calls if not call.exceeded and call.at <= self.began + END_AT]
        return [
            claims.no_call_is_refused(calls),
            claims.the_quota_is_used(served, END_AT, self.outage),
            claims.busy_tenants_get_their_shares(served),
            claims.the_quiet_tenant_waits_one_turn(served, traffic.requests),
        ]

    async def _break_things(self) -> None:
        await self._sleep_until(KILL_GATEWAY_AT)
        print("  A gateway is killed, and started again.")
        await asyncio.to_thread(self.gateways[0].restart)

        await self._sleep_until(KILL_REDIS_AT)
        print("  Redis is killed, and started again with no data.")
        killed = time.monotonic()
        await asyncio.to_thread(self.sandbox.redis.restart)
        await self.llm.wait_ready_async(timeout=60)
        self.outage = time.monotonic() - killed
        print(f"  The bulkhead has recovered after {self.outage:.1f} s.")

    async def _show_progress(self, http: ClientSession) -> None:
        names = [tenant.name for tenant in (*BUSY, QUIET)]
        print("\nBy the provider's count: tokens in the last minute, answers of 429, and calls served.\n")
        print("".join(f"{title:>9}" for title in ("second", "tokens", "429", *names)))
        for second in range(ROW_EVERY, END_AT + 1, ROW_EVERY):
            await self._sleep_until(second)
            calls = await self._providers_calls(http)
            served = [call for call in calls if not call.exceeded]
            tokens = sum(call.tokens for call in served if call.at > time.monotonic() - 60)
            by_tenant = Counter(call.tenant for call in served)
            counts = (second, tokens, len(calls) - len(served), *(by_tenant[name] for name in names))
            print("".join(f"{count:9,}" for count in counts), flush=True)

    async def _providers_calls(self, http: ClientSession) -> list[Call]:
        async with http.get(f"{self.provider.url}/calls") as reply:
            return [Call(**fields) for fields in await reply.json()]

    async def _sleep_until(self, second: float) -> None:
        await asyncio.sleep(self.began + second - time.monotonic())


def main() -> None:
    print("Starting etcd, kube-apiserver, Redis, the operator, the provider and two gateways", flush=True)
    with exit_on_signals(), Sandbox() as sandbox, ExitStack() as stack:
        show = Show(sandbox, stack)
        show.declare_bulkhead()
        verdicts = asyncio.run(show.run())
        for server in (show.provider, *show.gateways):
            server.check()
    print("", *verdicts, sep="\n")
    if not all(claim.holds for claim in verdicts):
        sys.exit(1)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        sys.exit(str(error))
