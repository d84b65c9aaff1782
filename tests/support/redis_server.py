"""The sandbox's Redis, with TLS, a password and restarts that lose data."""

from functools import cache
from urllib.parse import quote, urlencode

import trustme

from bulkheads_operator import sandbox
from tests.support.programs import REDIS_8


@cache
def _authority():
    """One for all servers, so that they trust each other."""
    return trustme.CA()


class RedisServer(sandbox.RedisServer):
    """Use it in a `with` block. `url` carries the password and the path of the certificate authority.

    With TLS, `names` are those in its certificate. `url` has the first.
    """

    def __init__(self, directory, *, build=REDIS_8, config=(), tls=False, password=None, names=None):
        super().__init__(directory, build=build, config=config)
        self.tls = tls
        self.names = names or (self.host, "localhost")
        self.password = password
        self.ca_path = directory / "ca.crt"

    @property
    def url(self):
        return self.url_at(self.port)

    def url_at(self, port):
        """The URL through another loopback port, such as a proxy's."""
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        address = f"{login}{self.names[0]}:{port}/0"
        if self.tls:
            return f"rediss://{address}?{urlencode({'ssl_ca_certs': self.ca_path})}"
        return f"redis://{address}"

    def call(self, *command):
        """Send one command on a connection of its own. The reply is as RESP2 gives it, with text decoded."""
        with self.client(decode_responses=True, protocol=2, socket_timeout=15) as client:
            client.response_callbacks.clear()
            return client.execute_command(*command)

    def info(self, section="default"):
        with self.client(socket_timeout=15) as client:
            return client.info(section)

    def snapshot(self):
        """Save the data as it is now, for a later start with `from_snapshot=True`."""
        self.call("SAVE")

    def stop_replicating(self):
        """Stay a replica, but miss all that the primary writes from now on."""
        self.call("CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong")
        self.call("CLIENT", "KILL", "TYPE", "master")

    def allow_replicating(self):
        """Undo `stop_replicating`, also in the file in which a promotion has saved it."""
        self.call("CONFIG", "SET", "masteruser", "", "masterauth", self.password or "")
        self.call("CONFIG", "REWRITE")

    def start(self, *, from_snapshot=False):
        snapshot = self.directory / "dump.rdb"
        if not from_snapshot:
            snapshot.unlink(missing_ok=True)
        elif not snapshot.exists():
            raise FileNotFoundError("there is no snapshot to start from: call snapshot() first")
        super().start()

    def restart(self, *, from_snapshot=False):
        """Crash, and come back on the same port: empty, or with the data of the last `snapshot()`."""
        self.kill()
        self.start(from_snapshot=from_snapshot)

    def _config(self):
        lines = [*super()._config(), "enable-debug-command local", "repl-diskless-sync-delay 0"]
        if self.password:
            lines += [f"requirepass {quoted(self.password)}", f"masterauth {quoted(self.password)}"]
        if self.tls:
            authority = _authority()
            authority.cert_pem.write_to_path(self.ca_path)
            certificate = authority.issue_cert(*self.names)
            certificate.private_key_and_cert_chain_pem.write_to_path(self.directory / "server.pem")
            lines += [
                "port 0",
                f"tls-port {self.port}",
                "tls-cert-file server.pem",
                "tls-key-file server.pem",
                "tls-ca-cert-file ca.crt",
                "tls-auth-clients no",
                "tls-replication yes",
                "tls-cluster yes",
            ]
        return lines


def quoted(text):
    """Any text as one word of redis.conf."""
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'
