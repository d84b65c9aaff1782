"""Runs `bulkheads-operator` with a stand-in for a cluster's DNS and Services.

The file that $SERVICES names maps `HOST:PORT` to a loopback address and port. No other Service resolves.
"""

import json
import os
import socket
from pathlib import Path

from bulkheads_operator.cli import main

resolve = socket.getaddrinfo


def resolve_service(host, port, *args, **options):
    if str(host).endswith(".svc"):
        services = json.loads(Path(os.environ["SERVICES"]).read_text())
        if f"{host}:{port}" not in services:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        host, port = services[f"{host}:{port}"]
    return resolve(host, port, *args, **options)


socket.getaddrinfo = resolve_service
main(prog_name="bulkheads-operator")
