"""An HTTP server whose every byte a test decides, and which keeps the bytes that it got."""

import queue
import socket
import threading
from contextlib import suppress

from bulkheads_operator.sandbox.ports import HOST

PATIENCE = 30


def response(status=200, body=b"", headers=()):
    lines = [f"HTTP/1.1 {status} Status", *headers, f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode("latin-1") + body


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Message:
    """A request or a response, read from a file as far as its head."""

    def __init__(self, file):
        self._file = file
        self.first_line = file.readline().rstrip(b"\r\n")
        self.header_lines = list(iter(lambda: file.readline().rstrip(b"\r\n"), b""))

    @property
    def status(self):
        return int(self.first_line.split()[1])

    def header(self, name):
        fields = (line.decode("latin-1").partition(":") for line in self.header_lines)
        return next((value.strip() for key, _, value in fields if key.lower() == name.lower()), None)

    def pieces(self):
        """Raises EOFError if the body is cut short."""
        if self.header("Transfer-Encoding"):
            while size := int(self._read_line(), 16):
                yield self._read(size)
                self._read_line()
            self._read_line()
        else:
            length = int(self.header("Content-Length") or 0)
            for start in range(0, length, 1 << 16):
                yield self._read(min(1 << 16, length - start))

    def body(self):
        return b"".join(self.pieces())

    def _read_line(self):
        if not (line := self._file.readline()):
            raise EOFError
        return line

    def _read(self, size):
        if len(data := self._file.read(size)) < size:
            raise EOFError
        return data


class Arrival(Message):
    """A request that waits for the test to answer it."""

    def __init__(self, connection, file):
        super().__init__(file)
        self.connection, self.is_over = connection, threading.Event()

    def send(self, data):
        """Send the last bytes of the response. The connection then takes its next request."""
        self.connection.sendall(data)
        self.is_over.set()

    def answer(self, status=200, body=b"", headers=()):
        self.send(response(status, body, headers))

    def begin_stream(self, first=b"first", headers=()):
        head = "\r\n".join(["HTTP/1.1 200 OK", *headers, "Transfer-Encoding: chunked", "", ""])
        self.connection.sendall(head.encode() + chunk(first))

    def stream(self, data):
        self.connection.sendall(chunk(data))

    def end_stream(self):
        self.send(chunk(b""))

    def hang_up(self):
        self.connection.shutdown(socket.SHUT_RDWR)
        self.is_over.set()

    def wait_for_hang_up(self):
        self.connection.settimeout(PATIENCE)
        with suppress(ConnectionError):
            while self.connection.recv(1 << 16):
                pass


class Upstream:
    """Requests go to the function `handler`, or else wait for `next`."""

    def __init__(self, tls=None):
        self._listener, self._tls = socket.create_server((HOST, 0), backlog=1024), tls
        self._waiting = queue.SimpleQueue()
        self._connections = []
        self.arrivals = []
        self.handler = self._waiting.put
        self.authority = f"{HOST}:{self._listener.getsockname()[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.authority}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reset()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def next(self):
        return self._waiting.get(timeout=PATIENCE)

    def answer_all(self, *args, **kwargs):
        self.handler = lambda arrival: (arrival.body(), arrival.answer(*args, **kwargs))

    def reset(self):
        """Hang up on everybody, and forget them."""
        while self._connections:
            with suppress(OSError):
                self._connections.pop().shutdown(socket.SHUT_RDWR)
        while self.arrivals:
            self.arrivals.pop().is_over.set()
        self._waiting = queue.SimpleQueue()
        self.handler = self._waiting.put

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError, EOFError), connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._connections.append(connection)
            with connection, connection.makefile("rb") as file:
                while (arrival := Arrival(connection, file)).first_line:
                    self.arrivals.append(arrival)
                    self.handler(arrival)
                    arrival.is_over.wait()
