"""Stops a program on time, whatever becomes of `bulkheads run`.

It runs as a script, and imports little, so that it starts quickly and stays small. Its arguments are the
program's pid and the grace in seconds. Its stdin is a socket, which brings lines of two instants on the
monotonic clock: when to send TERM, and when to send KILL. Each line replaces the last. Its end means
"TERM now".
"""

import os
import select
import signal
import sys
from time import monotonic

READY, STOPPING = b"r", b"s"

_NEVER = float("inf")
_CHECK_INTERVAL = 0.05
_LONGEST_SLEEP = 3600.0


def signal_group(group: int, number: int) -> bool:
    """Returns whether the group still has a member."""
    try:
        os.killpg(group, number)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


class Family:
    """A program's process group and, on Linux, the groups that its descendants make, as `timeout` does.

    A process that starts a session of its own is a daemon, and no part of it.
    """

    def __init__(self, program: int, runner: int) -> None:
        self._program, self._runner = program, runner
        self._groups = {program}
        self._root = _read_stat(str(program)) if _has_own_proc() else None

    def is_alive(self) -> bool:
        return (self._program in self._groups and signal_group(self._program, 0)) or self.send(0)

    def send(self, number: int) -> bool:
        """Returns whether anything is left of it."""
        self._discover()
        self._groups = {group for group in self._groups if signal_group(group, number)}
        return bool(self._groups)

    def _discover(self) -> None:
        if self._root is None:
            return
        _, _, session, started = self._root
        stats = {int(pid): _read_stat(pid) for pid in os.listdir("/proc") if pid.isdigit()}
        peers = {pid: stat for pid, stat in stats.items() if stat and stat[2] == session}
        # The runner adopts orphans. A child that it had before the program is not one of them.
        elders = {group for _, group, _, since in peers.values() if since < started}
        while found := {
            group
            for parent, group, _, _ in peers.values()
            if parent == self._runner or (parent in peers and peers[parent][1] in self._groups)
        }.difference(self._groups, elders, [0]):
            self._groups |= found


def _has_own_proc() -> bool:
    """In a PID namespace, /proc may be the host's, whose numbers mean other processes."""
    return os.path.islink("/proc/self") and os.readlink("/proc/self") == str(os.getpid())


def _read_stat(pid: str) -> tuple[int, int, int, int] | None:
    """A process's parent, group, session and start time."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
        return int(fields[1]), int(fields[2]), int(fields[3]), int(fields[19])
    except OSError, IndexError:
        return None


def watch(family: Family, grace: float) -> None:
    term_at = kill_at = grace_end = _NEVER
    is_stopping = False
    sources, unread = [0], b""
    while family.is_alive():
        due = min(kill_at, grace_end, monotonic() + _CHECK_INTERVAL) if is_stopping else term_at
        if select.select(sources, [], [], min(max(due - monotonic(), 0), _LONGEST_SLEEP))[0]:
            if received := _receive():
                *lines, unread = (unread + received).split(b"\n")
                if lines:
                    term_at, kill_at = map(float, lines[-1].split())
            else:
                sources, term_at = [], 0
        if not is_stopping and monotonic() >= term_at:
            is_stopping, grace_end = True, monotonic() + grace
            _send(STOPPING)
            family.send(signal.SIGTERM)
            family.send(signal.SIGCONT)
        if monotonic() >= min(kill_at, grace_end):
            family.send(signal.SIGKILL)
            return


def _receive() -> bytes:
    try:
        return os.read(0, 65536)
    except ConnectionError:
        return b""


def _send(message: bytes) -> None:
    try:
        os.write(0, message)
    except ConnectionError:
        return


if __name__ == "__main__":
    # An init system may signal every process of a service, and this one must outlive the program.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    watched = Family(int(sys.argv[1]), os.getppid())
    _send(READY)
    watch(watched, float(sys.argv[2]))
