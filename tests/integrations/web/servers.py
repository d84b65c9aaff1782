"""uvicorn, gunicorn and uWSGI as child processes, and a client whose socket a test controls."""

import http.client
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

from bulkheads_operator.sandbox import Process
from bulkheads_operator.sandbox.ports import HOST, reserved_port

ROOT = Path(__file__).parents[3]


def uvicorn(app, port):
    return ["uvicorn", app, "--host", HOST, "--port", str(port), "--lifespan", "on", "--no-access-log"]


def gunicorn(app, port):
    return ["gunicorn", app, "--bind", f"{HOST}:{port}", "--preload", "--workers", "2", "--threads", "8"]


def uwsgi(app, port):
    return [
        *("uwsgi", "--http-socket", f"{HOST}:{port}", "--module", app, "--virtualenv", sys.prefix),
        *("--master", "--processes", "2", "--threads", "8", "--need-app", "--disable-logging"),
        "--catch-exceptions",  # Otherwise uWSGI hangs up in place of a 500.
        *("--die-on-term", "--no-orphans", "--reload-mercy", "2", "--worker-reload-mercy", "2"),
    ]


class Site:
    def __init__(self, port):
        self.port = port
        self._connections = []

    def send(self, path, headers=None, *, method="GET", body=None):
        """Send a request, and return its connection without waiting for the response."""
        connection = http.client.HTTPConnection(HOST, self.port, timeout=30)
        self._connections.append(connection)
        connection.request(method, path, body, headers or {})
        return connection

    def get(self, path, headers=None, **options):
        """The whole response, with its body as `text`."""
        response = self.send(path, headers, **options).getresponse()
        response.text = response.read().decode()
        return response

    def hang_up(self):
        while self._connections:
            self._connections.pop().close()

    def is_up(self):
        try:
            return self.get("/healthz").status == 200
        except ConnectionError:
            return False


def drop(connection):
    """Leave at once, even if a response still refers to the socket."""
    connection.sock.shutdown(socket.SHUT_RDWR)
    connection.close()


@contextmanager
def serving(server, app, directory, env, app_directory=ROOT):
    with reserved_port() as port:
        site = Site(port)
        program, *arguments = server(app, port)
        command = [Path(sys.executable).with_name(program), *arguments]
        # gunicorn keeps a control socket under HOME.
        env = {**env, "PYTHONPATH": str(app_directory), "HOME": str(directory), "XDG_RUNTIME_DIR": ""}
        with Process("server", command, directory, env=env, is_ready=site.is_up) as site.process:
            try:
                yield site
            finally:
                site.hang_up()
                site.process.stop()
