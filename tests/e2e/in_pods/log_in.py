"""Logs in to Redis, with the URL in the argument or else the pod's own. It needs no pool."""

import json
import sys

from bulkheads.transport.failures import RedisFailure
from bulkheads.transport.target import topology_of, url_from_environment

topology = topology_of(sys.argv[1] if sys.argv[1:] else url_from_environment())
try:
    topology.connect(topology.route(b""))
except RedisFailure as failure:
    print(json.dumps(str(failure)))
else:
    print(json.dumps("accepted"))
