"""A RabbitMQ on loopback ports. Only tests that are marked `long` may use it: it is fetched on first use."""

import os
import socket
from contextlib import ExitStack, contextmanager

from bulkheads_operator.sandbox import Process
from bulkheads_operator.sandbox.ports import reserved_port
from bulkheads_operator.sandbox.programs import Program

RABBITMQ = Program("rabbitmq-server", "4.2.5", "rabbitmq-server")


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def rabbitmq(directory):
    """Yields its URL."""
    programs = RABBITMQ.path().parent
    with ExitStack() as stack:
        amqp, epmd, peers = (stack.enter_context(reserved_port()) for _ in range(3))
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{amqp}\ndistribution.listener.interface = 127.0.0.1\n"
        )
        env = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(directory),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(peers),
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory / "logs"),
            # Erlang's schedulers spin while they are idle, unless they are told not to.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
            # The script then becomes the server, so that killing it leaves nothing behind.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        # Erlang would start a name server that outlives the test, if none were running.
        stack.enter_context(
            Process("epmd", [programs / "epmd"], directory, env=env, is_ready=lambda: _accepts(epmd))
        )
        stack.enter_context(
            Process("rabbitmq", [RABBITMQ.path()], directory, env=env, is_ready=lambda: _accepts(amqp))
        )
        yield f"amqp://guest:guest@127.0.0.1:{amqp}"
