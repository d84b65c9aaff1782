"""Misuses Redis under its own namespace's prefix, and prints what came of it. The argument says how."""

import json
import os
import sys
import time

from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import topology_of, url_from_environment

ENDLESS = "while true do end"
MEGABYTE = 2**20
KEY = "bulkheads:{" + os.environ["BULKHEADS_NAMESPACE"] + "/junk}:junk"

topology = topology_of(url_from_environment())
connection = topology.connect(topology.route(KEY.encode()))
connection.reply_timeout = 60


def flood():
    for field in range(600):
        connection.ask("HSET", KEY, field, os.urandom(MEGABYTE))


def run(source):
    connection.ask("EVALSHA", connection.ask("SCRIPT", "LOAD", source), 1, KEY)


ABUSES = {
    "flood": flood,
    "endless script": lambda: run(ENDLESS),
    "endless script that writes": lambda: run(f"redis.call('HSET', KEYS[1], 'a', 'b') {ENDLESS}"),
    "clean up": lambda: connection.ask("UNLINK", KEY),
}

began, error = time.monotonic(), None
try:
    ABUSES[sys.argv[1]]()
except RedisFailure as failure:
    error = str(failure)
print(json.dumps({"error": error, "seconds": time.monotonic() - began}))
