"""A PostgreSQL on a loopback port, with the tables that the queries need."""

import os
import subprocess
from contextlib import contextmanager

from bulkheads_operator.sandbox import Process
from bulkheads_operator.sandbox.ports import HOST, reserved_port
from bulkheads_operator.sandbox.programs import Program

POSTGRES = Program("postgresql", "18.6", "postgres")
ORDERS, ACCOUNTS = 200_000, 20

_TABLES = f"""
CREATE TABLE orders AS SELECT id, id % 97 AS amount FROM generate_series(1, {ORDERS}) AS id;
CREATE TABLE accounts AS SELECT id, 0::bigint AS balance FROM generate_series(1, {ACCOUNTS}) AS id;
ALTER TABLE orders ADD PRIMARY KEY (id);
ALTER TABLE accounts ADD PRIMARY KEY (id);
ANALYZE;
"""


@contextmanager
def running_postgres(directory):
    """Yields its URL."""
    programs, data = POSTGRES.path().parent, directory / "postgres"
    # It refuses to run as root. In a user namespace of its own it is nobody.
    as_user = ["unshare", "--user"] if os.getuid() == 0 else []
    initdb = [*as_user, programs / "initdb", "--username=postgres", "--no-sync", data]
    subprocess.run(initdb, check=True, capture_output=True)
    with reserved_port() as port:
        url = f"postgresql://postgres@{HOST}:{port}/postgres"
        settings = [
            *(f"--listen_addresses={HOST}", f"--port={port}", "--unix_socket_directories="),
            # The disk's speed is not what is measured.
            *("--max_connections=250", "--synchronous_commit=off"),
        ]

        def is_ready():
            return subprocess.run([programs / "pg_isready", "--quiet", "--dbname", url]).returncode == 0

        command = [*as_user, POSTGRES.path(), "-D", data, *settings]
        with Process("postgres", command, directory, is_ready=is_ready) as server:
            try:
                subprocess.run([programs / "psql", "--quiet", url, "--command", _TABLES], check=True)
                yield url
            finally:
                server.stop()  # Killing it would leave its children behind.
