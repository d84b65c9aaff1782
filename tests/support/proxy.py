"""A TCP proxy to put between a client and Redis, and break in chosen ways.

One thread serves all connections, so it does not disturb a test that counts the client's threads.
"""

import re
import select
import selectors
import socket
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from bulkheads_operator.sandbox.ports import HOST, reserved_port
from tests.support.waiting import wait_until

_PUSHED_MESSAGE = re.compile(rb">3\r\n\$8\r\nsmessage\r\n(?:\$\d+\r\n[^\r]*\r\n){2}")
_END = b""


@dataclass
class _Faults:
    black_hole: bool = False
    drop_replies: bool = False
    drop_hints: bool = False
    hold_requests: bool = False
    request_delay: float = 0
    reply_delay: float = 0


@dataclass(eq=False)
class _Side:
    """One socket of a link, with the (due time, bytes) that are on their way to it."""

    socket: socket.socket
    outbox: deque = field(default_factory=deque)
    readable: bool = True


@dataclass(eq=False)
class _Link:
    client: _Side
    server: _Side
    holding: bool = False
    forgotten: bool = False
    lost_bytes: bool = False
    awaits_reply: bool = False


class FaultProxy:
    """Use it in a `with` block, and connect to `url`. A fault lasts until `heal()`.

    Each is in force when its method returns. Assign to `server` to send new connections elsewhere.
    """

    host = HOST

    def __init__(self, server):
        self.server = server
        self._faults = _Faults()
        self._links = []
        self._listener = None
        self._lock = threading.Lock()
        self._stopping = False
        self.accepted = self.hints_dropped = 0
        self.last_request = b""

    def __enter__(self):
        self._stack = ExitStack()
        self.port = self._stack.enter_context(reserved_port())
        self._selector = self._stack.enter_context(selectors.DefaultSelector())
        self._bell, self._ringer = map(self._stack.enter_context, socket.socketpair())
        self._selector.register(self._bell, selectors.EVENT_READ, lambda: self._bell.recv(4096))
        self._listen()
        self._thread = threading.Thread(target=self._run, name="fault-proxy", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        with self._changing():
            self._stopping = True
        self._thread.join()
        self._stop_listening()
        for link in list(self._links):
            self._close(link)
        self._stack.close()

    @property
    def url(self):
        return self.server.url_at(self.port)

    @property
    def held(self):
        """The requests that are held back, as bytes."""
        with self._lock:
            return b"".join(data for link in self._links if link.holding for _, data in link.server.outbox)

    def connections(self):
        """How many client connections are open."""
        with self._lock:
            return sum(link.client.readable for link in self._links)

    def cut(self):
        """Close the open connections, once. Held requests stay, with their connection to the server."""
        with self._changing():
            for link in list(self._links):
                self._cut(link)

    def refuse(self):
        """Refuse new connections."""
        with self._changing():
            self._stop_listening()

    def black_hole(self):
        """Accept connections and swallow all that is sent either way. Neither end sees the other close."""
        self._set(black_hole=True)

    def forget(self):
        """Pass nothing more on the open connections, not even a close, as a middlebox does. New ones work."""
        with self._changing():
            for link in self._links:
                link.forgotten = link.lost_bytes = True

    def delay(self, requests=0, replies=0):
        """Delay each direction by so many seconds, keeping order and throughput."""
        self._set(request_delay=requests, reply_delay=replies)

    def drop_replies(self):
        """Forward requests, and swallow all that the server sends."""
        self._set(drop_replies=True)

    def drop_hints(self):
        """Swallow published messages, and pass all else. It needs plain text."""
        self._set(drop_hints=True)

    def hold_requests(self):
        """Keep requests back until `deliver_held()`, even past `heal()`, `cut()` or the client's close."""
        self._set(hold_requests=True)

    def deliver_held(self):
        """Stop holding, send what was held on its own connection, and wait until the server responds."""
        self._set(hold_requests=False)
        with self._changing():
            late = [link for link in self._links if link.holding]
            for link in late:
                link.holding, link.awaits_reply = False, True
        wait_until(lambda: not any(link.awaits_reply for link in late), message="replies to held requests")

    def heal(self):
        """End every fault. A connection that lost bytes is cut: TCP never resumes after a gap."""
        with self._changing():
            self._faults = _Faults()
            self._listen()
            for link in list(self._links):
                if link.lost_bytes:
                    self._cut(link)

    @contextmanager
    def _changing(self):
        with self._lock:
            yield
        self._ringer.send(b"!")

    def _set(self, **faults):
        with self._changing():
            vars(self._faults).update(faults)

    def _listen(self):
        if self._listener is None:
            self._listener = socket.create_server((HOST, self.port), backlog=512)
            self._selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def _stop_listening(self):
        if self._listener is not None:
            self._selector.unregister(self._listener)
            _hang_up(self._listener)
            self._listener = None

    def _run(self):
        timeout = None
        while not self._stopping:
            # epoll rounds a timeout up to a millisecond; select, on the selector itself, does not.
            select.select([self._selector], [], [], timeout)
            with self._lock:
                for key, _ in self._selector.select(0):
                    key.data()
                due = [
                    self._flush(link, side)
                    for link in list(self._links)
                    for side in (link.server, link.client)
                ]
            soonest = min(filter(None, due), default=None)
            timeout = None if soonest is None else max(0, soonest - time.monotonic())

    def _accept(self):
        client, _ = self._listener.accept()
        self.accepted += 1
        try:
            server = socket.create_connection((self.server.host, self.server.port), timeout=5)
        except OSError:
            _hang_up(client)
            return
        link = _Link(_Side(client), _Side(server))
        self._links.append(link)
        for end, read in ((client, self._read_request), (server, self._read_reply)):
            end.setblocking(False)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._selector.register(end, selectors.EVENT_READ, lambda read=read: read(link))

    def _read_request(self, link):
        data = self._receive(link.client)
        if data is None:
            return
        faults = self._faults
        if data and faults.black_hole:
            link.lost_bytes = True
            return
        self.last_request = data
        link.holding |= bool(data) and faults.hold_requests
        link.server.outbox.append((time.monotonic() + faults.request_delay, data))

    def _read_reply(self, link):
        data = self._receive(link.server)
        if data is None:
            return
        link.awaits_reply = False
        faults = self._faults
        if data and faults.drop_hints:
            data, dropped = _PUSHED_MESSAGE.subn(b"", data)
            self.hints_dropped += dropped
            if not data:
                return
        if data and (faults.black_hole or faults.drop_replies):
            link.lost_bytes = True
        else:
            link.client.outbox.append((time.monotonic() + faults.reply_delay, data))

    def _receive(self, side):
        """The bytes that have arrived, `_END` once the peer has gone, or None."""
        if not side.readable:
            return None
        try:
            data = side.socket.recv(1 << 16)
        except BlockingIOError:
            return None
        except OSError:
            data = _END
        if data == _END:
            self._stop_reading(side)
        return data

    def _flush(self, link, side):
        """Send what is due, and return when to come back, if ever."""
        if self._faults.black_hole or link.forgotten or (side is link.server and link.holding):
            return None
        while side.outbox:
            due, data = side.outbox[0]
            if due > time.monotonic():
                return due
            if data == _END and side is link.client:
                self._close(link)
                return None
            try:
                if data == _END:  # a half close lets the server run all that it was sent
                    side.socket.shutdown(socket.SHUT_WR)
                else:
                    data = data[side.socket.send(data) :]
            except BlockingIOError:
                return time.monotonic() + 0.001
            except OSError:
                data = None  # the peer has gone, which reading from it will show
            if data:
                side.outbox[0] = (due, data)
            else:
                side.outbox.popleft()
        return None

    def _cut(self, link):
        if not link.holding:
            self._close(link)
        elif link.client.readable:
            self._stop_reading(link.client)
            _hang_up(link.client.socket)
            link.server.outbox.append((0, _END))

    def _close(self, link):
        self._links.remove(link)
        link.awaits_reply = False
        for side in (link.client, link.server):
            self._stop_reading(side)
            side.outbox.clear()
            _hang_up(side.socket)

    def _stop_reading(self, side):
        if side.readable:
            side.readable = False
            self._selector.unregister(side.socket)


def _hang_up(end):
    # A forked child may hold a copy of the socket, which a close alone would leave connected.
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
