"""Telling, on Linux, that another process of the same host or container has ended.

A pid alone may have been reused, but a pid and its start time are unique until the next boot.
"""

import hashlib
import os
import socket
from pathlib import Path
from typing import NamedTuple

_NAMESPACES = ("pid", "time")


class _Stat(NamedTuple):
    started: str
    is_zombie: bool


def host_id() -> str:
    """Equal for processes that see the same pids and start times. Empty where /proc cannot say."""
    try:
        # In a pid namespace, /proc may be the host's, whose numbers mean other processes.
        if os.readlink("/proc/self") != str(os.getpid()):
            return ""
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        present = [name for name in _NAMESPACES if name == "pid" or os.path.exists(f"/proc/self/ns/{name}")]
        namespaces = [os.readlink(f"/proc/self/ns/{name}") for name in present]
    except OSError:
        return ""
    # Machines that were cloned while they ran share the rest, but not their names.
    scope = " ".join([boot, *namespaces, socket.gethostname()])
    return hashlib.sha256(scope.encode(errors="replace")).hexdigest()[:24]


def describe(pid: int) -> str:
    stat = _read_stat(pid)
    return f"{pid}@{stat.started if stat else ''}"


def has_ended(description: str) -> bool:
    """False whenever there is doubt, as for another user's process that /proc hides."""
    pid, _, started = description.partition("@")
    if not (pid.isascii() and pid.isdigit() and len(pid) < 10 and int(pid)):
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    stat = _read_stat(int(pid))
    return stat is not None and (stat.is_zombie or started not in ("", stat.started))


def _read_stat(pid: int) -> _Stat | None:
    try:
        # The fields follow the program's name, which may hold anything.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        state, threads, started = fields[0], fields[17], fields[19]
    except OSError, IndexError:
        return None
    # A process whose first thread has ended looks like a zombie while its others still run.
    return _Stat(started, is_zombie=state == "Z" and threads == "1")
