"""A real etcd, API server, Redis and operator as child processes on loopback ports.

Only what fetches, starts and stops those programs lives here. The demo and the tests' fixtures use it;
the operator itself never imports it.
"""

from bulkheads_operator.sandbox.api_server import CRD, OVERRIDE_CRD, ApiServer
from bulkheads_operator.sandbox.errors import SandboxError
from bulkheads_operator.sandbox.process import Process, exit_on_signals
from bulkheads_operator.sandbox.redis_server import RedisServer
from bulkheads_operator.sandbox.stack import Sandbox, operator_process

__all__ = [
    "CRD",
    "OVERRIDE_CRD",
    "ApiServer",
    "Process",
    "RedisServer",
    "Sandbox",
    "SandboxError",
    "exit_on_signals",
    "operator_process",
]
