"""Writes format_1_pool.json: a busy pool, what its own version saw of it, and whom that version then served.

Run it with the released code, which `make test-upgrade` installs:

    .venv/released-*/bin/python -m tests.upgrade.make_stored_pool
"""

import json
import logging
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import bulkheads
from bulkheads import Bulkhead, BulkheadRejectedError, Client, Limits, PerKey
from bulkheads.pool.admin import ABSENT, Change, PoolAdmin
from bulkheads.pool.state import Origin
from bulkheads_operator.sandbox import RedisServer
from tests.upgrade import stored_pool
from tests.upgrade.stored_pool import NAME

LIMITS = Limits(5, 10, queue_timeout=600, max_hold=3600, per_key=PerKey(3, 4))


class Scene(ExitStack):
    def __init__(self, server):
        super().__init__()
        self._server = server
        self.redis = self.enter_context(server.client(decode_responses=True))
        self.admin = self.enter_context(PoolAdmin(server.url))
        self._permits = []
        self._done = threading.Event()
        self.admin.write(Change(NAME, LIMITS, Origin("operator-1", "uid-1", 3), ABSENT, "new"))

    def pod(self, name, url=None):
        """A bulkhead with a session of its own, which has made one call."""
        os.environ["BULKHEADS_POD_NAME"] = name
        bulkhead = Bulkhead(NAME, client=self.enter_context(Client(url or self._server.url)))
        with bulkhead.permit():
            time.sleep(0.01)
        self._wait_for(lambda: not self.admin.claims(NAME))
        return bulkhead

    def hold(self, bulkhead, **options):
        self._permits.append(bulkhead.acquire(**options))
        time.sleep(0.01)  # Holders are listed by age, so no two may share a millisecond.

    def queue(self, bulkhead, **options):
        self._in_thread(lambda: self.hold(bulkhead, **options))

    def hold_and_queue_nested(self, bulkhead, **options):
        def call():
            with bulkhead.permit(), bulkhead.permit(**options):
                self._done.wait()

        self._in_thread(call)

    def _in_thread(self, call):
        queued = self.admin.inspect(NAME).status.queued
        threading.Thread(target=call, daemon=True).start()
        self._wait_for(lambda: self.admin.inspect(NAME).status.queued > queued)

    def _wait_for(self, condition):
        self._server.wait_for(condition, "show the pool as the scene needs it")


def fill(scene, server):
    scene.redis.execute_command("ACL", "SETUSER", "batch", "on", ">batch", "~*", "&*", "+@all")
    batch = scene.pod("batch", server.url.replace("//", "//batch:batch@"))
    web_1, web_2, web_3 = (scene.pod(f"web-{number}") for number in (1, 2, 3))

    # A revoked ticket stays only until its process hears of it, so that process is locked out first.
    scene.hold(batch)
    scene.redis.execute_command("ACL", "DELUSER", "batch")
    stored_pool.revoke(scene.admin, stored_pool.holders(scene.admin)[0])

    scene.hold(web_1, key="acme", weight=2)
    scene.hold(web_2, key="acme")
    scene.hold(web_3)
    scene.hold_and_queue_nested(web_2, priority=5)
    scene.queue(web_1, priority=-1)
    scene.queue(web_3, weight=2)
    scene.queue(web_1, key="globex")
    scene.queue(web_3, key="acme", weight=2, priority=2)
    scene.queue(web_2, key="acme")
    for options in ({"weight": 6}, {"key": "acme", "weight": 4}, {"timeout": 0}):
        with suppress(BulkheadRejectedError):
            web_1.acquire(**options)


def serve(admin):
    """Revoke one holder at a time until nobody waits, the stored ones first and the newest of them first."""
    steps, to_revoke = [], stored_pool.holders(admin)[::-1]
    while admin.inspect(NAME).status.queued:
        revoked = to_revoke.pop(0)
        admitted = stored_pool.revoke(admin, revoked)
        steps.append({"revoke": revoked, "admits": admitted})
        to_revoke += admitted
    return steps


def main():
    if not Path(bulkheads.__file__).is_relative_to(sys.prefix):
        sys.exit(f"This is the working tree's code, not the released version.\n\n{__doc__}")
    logging.disable()  # Each revocation would log a lost permit.
    with TemporaryDirectory() as directory, RedisServer(Path(directory)) as server, Scene(server) as scene:
        fill(scene, server)
        seen = stored_pool.describe(scene.admin)
        fixture = {"stored": stored_pool.dump(scene.redis), "seen": seen, "served": serve(scene.admin)}
    stored_pool.FIXTURE.write_text(json.dumps(fixture, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
