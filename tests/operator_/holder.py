"""A process that takes and releases permits as its stdin says, and answers each line.

Arguments: the bulkhead, and optionally a directory that holds the two files that a kubelet would mount.
"""

import os
import sys
from pathlib import Path

from bulkheads import Bulkhead, Client
from bulkheads.pool import identity

if __name__ == "__main__":
    bulkhead, permits = Bulkhead(sys.argv[1]), []
    for mounted in map(Path, sys.argv[2:]):
        identity._MOUNTS, identity._NAMESPACE_FILE = mounted / "mountinfo", mounted / "namespace"
    for line in sys.stdin:
        verb, count = line.split()
        for _ in range(int(count)):
            if verb == "acquire":
                permits.append(bulkhead.acquire())
            elif verb == "acquire-apart":
                client = Client(os.environ["BULKHEADS_REDIS_URL"])
                permits.append(Bulkhead(sys.argv[1], client=client).acquire())
            else:
                permits.pop().release()
        print(len(permits), flush=True)
