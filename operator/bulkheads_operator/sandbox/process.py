"""A child process that logs to a file, and can be stopped and started again."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Self

from bulkheads_operator.sandbox.errors import SandboxError

_START_SECONDS = 90
_STOP_SECONDS = 10
_LOG_LINES_IN_ERRORS = 20
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Process:
    """Runs for the length of a `with` block. `env` adds to this process's environment.

    The child stays in this process's group, so whatever kills the group leaves nothing behind.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        directory: Path,
        *,
        env: Mapping[str, str] | None = None,
        is_ready: Callable[[], bool] = lambda: True,
    ) -> None:
        self.name = name
        self.command = list(command)
        self.directory = directory
        self.env = dict(env or {})
        self.log_path = directory / f"{name}.log"
        self._is_ready = is_ready
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    def log(self) -> str:
        """Everything written to stdout and stderr, over all its runs."""
        return self.log_path.read_text(errors="replace")

    def start(self) -> None:
        """Start it, and return once it is ready."""
        if self.running:
            raise SandboxError(f"{self.name} is already running")
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            with self.log_path.open("ab") as log:
                self._child = subprocess.Popen(
                    self.command,
                    cwd=self.directory,
                    env=os.environ | self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            self.wait_for(self._is_ready, "become ready")
        except BaseException:
            self.kill()
            raise

    def wait_for(self, condition: Callable[[], bool], goal: str) -> None:
        """Wait for a condition, or raise with the end of the log if the process exits or takes too long."""
        began = time.monotonic()
        while not condition():
            self.check()
            if (waited := time.monotonic() - began) > _START_SECONDS:
                raise self._failure(f"did not {goal} within {_START_SECONDS} s")
            # Asking a slow starter often would only slow it further.
            time.sleep(min(max(waited / 8, 0.01), 0.25))

    def check(self) -> None:
        """Raise, with the end of the log, unless it is running."""
        if not self.running:
            raise self._failure(f"exited with status {self.returncode}")

    def send_signal(self, number: int) -> None:
        if self._child:
            self._child.send_signal(number)

    def freeze(self) -> None:
        """Suspend it: its sockets stay open and accept data, but nothing answers."""
        self.send_signal(signal.SIGSTOP)
        if self._child and self.running:
            os.waitid(os.P_PID, self._child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        """Ask it to exit, and kill it if it has not within 10 s."""
        self.send_signal(signal.SIGTERM)
        self.thaw()
        try:
            if self._child:
                self._child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def restart(self) -> None:
        """Kill it and start it again."""
        self.kill()
        self.start()

    def _failure(self, what: str) -> SandboxError:
        tail = "\n".join(self.log().splitlines()[-_LOG_LINES_IN_ERRORS:])
        return SandboxError(f"{self.name} {what}. Its log ends:\n{tail}")


@contextmanager
def exit_on_signals(status: int | None = None) -> Iterator[None]:
    """Turn SIGINT, SIGTERM and SIGHUP into `SystemExit`, so that `with` blocks stop their children.

    The exit status is `status`, or by default 128 plus the signal's number. For the main thread only.
    """

    def leave(number: int, _: FrameType | None) -> None:
        for repeat in _STOP_SIGNALS:  # a second Ctrl-C must not interrupt the clean-up
            signal.signal(repeat, signal.SIG_IGN)
        raise SystemExit(128 + number if status is None else status)

    previous = {number: signal.signal(number, leave) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
