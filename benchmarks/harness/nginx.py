"""nginx, as a server that costs next to nothing and as a proxy to compare with."""

import grp
import os
import pwd
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

from bulkheads_operator.sandbox import Process
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from bulkheads_operator.sandbox.programs import Program

NGINX = Program("nginx", "1.31.1", "nginx")
BODY = "x" * 100


def serving():
    return _running("", f'return 200 "{BODY}";')


def limiting(upstream_url, limit):
    """With `limit_conn`, which counts the requests of this one instance."""
    shared = (
        "limit_conn_zone $server_port zone=all:1m;"
        f"upstream backend {{ server {upstream_url.removeprefix('http://')}; keepalive 100; }}"
    )
    passing = 'proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection "";'
    return _running(shared, f"limit_conn all {limit}; {passing}")


@contextmanager
def _running(shared, location):
    """Yields its URL."""
    with tempfile.TemporaryDirectory() as directory, reserved_port() as port:
        # As root it would look for the group `nobody`, which not every system has.
        user = f"user {pwd.getpwuid(0).pw_name} {grp.getgrgid(0).gr_name};" if os.getuid() == 0 else ""
        settings = Path(directory) / "nginx.conf"
        settings.write_text(
            f"{user} daemon off; master_process off; pid {directory}/pid;"
            "events { worker_connections 1000; }"
            f"http {{ access_log off; keepalive_requests 100000000; {shared}"
            f"server {{ listen {HOST}:{port}; location / {{ {location} }} }} }}"
        )
        command = [NGINX.path(), "-e", "stderr", "-c", settings]
        with Process("nginx", command, Path(directory), is_ready=lambda: _is_listening(port)):
            yield f"http://{HOST}:{port}"


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0
