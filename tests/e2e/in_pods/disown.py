"""Gives a pool of its own namespace another owner, and prints the seconds until that is undone."""

import json
import os
import sys
import time

import redis

from bulkheads.pool.scripts import keys_of

key = keys_of(sys.argv[1])[0]
server = redis.Redis.from_url(os.environ["BULKHEADS_REDIS_URL"])
origin = server.hget(key, "origin")
server.hset(key, "origin", json.dumps(json.loads(origin) | {"owner": "me"}))
began = time.monotonic()
while server.hget(key, "origin") != origin and time.monotonic() < began + 30:
    time.sleep(0.05)
print(time.monotonic() - began)
