"""`bulkheads proxy` as a child process, and clients whose every byte a test decides."""

import re
import socket
import sys
from contextlib import contextmanager

from bulkheads_operator.sandbox import Process
from tests.support.upstream import PATIENCE, Message

NO_FORWARD_PROXY = {"no_proxy": "*", "NO_PROXY": "*"}


class Connection:
    def __init__(self, address):
        self.socket = socket.create_connection(address, PATIENCE)
        self.file = self.socket.makefile("rb")

    def send(self, target="/", *headers, method="GET", body=b"", version="1.1"):
        """Text is sent as Latin-1, so it can stand for any bytes."""
        length = [f"Content-Length: {len(body)}"] if body else []
        lines = [f"{method} {target} HTTP/{version}", "Host: proxy", *headers, *length, "", ""]
        self.socket.sendall("\r\n".join(lines).encode("latin-1") + body)
        return self

    def response(self):
        return Message(self.file)

    def close(self):
        self.file.close()
        self.socket.close()


class Proxy:
    def __init__(self, process):
        self.process, self._connections = process, []
        host, port = re.search(r"from (\S+):(\d+) to", process.log()).groups()
        self.address = (host, int(port))

    def connect(self, address=None):
        self._connections.append(Connection(address or self.address))
        return self._connections[-1]

    def send(self, *args, **kwargs):
        """Send a request on a new connection, and return that without waiting for the response."""
        return self.connect().send(*args, **kwargs)

    def hang_up(self):
        while self._connections:
            self._connections.pop().close()


@contextmanager
def running_proxy(directory, env, upstream_url, *arguments, name="api", under=(), module="bulkheads"):
    command = [*under, sys.executable, "-m", module, "proxy", name, "--upstream", upstream_url]
    command += ["--listen", "127.0.0.1:0", *map(str, arguments)]
    process = Process(
        "proxy",
        command,
        directory,
        env=NO_FORWARD_PROXY | env,
        is_ready=lambda: "passing requests" in process.log(),
    )
    with process:
        proxy = Proxy(process)
        try:
            yield proxy
        finally:
            proxy.hang_up()
    assert "Traceback" not in process.log(), process.log()
