"""Holds the permit of the bulkhead named after its Deployment, and one connection, until it is killed."""

import signal
import socket

from bulkheads import Bulkhead

with Bulkhead(socket.gethostname().partition("-")[0]).permit():
    connection, _ = socket.create_server(("", 8000)).accept()
    print("connected")
    signal.pause()
