"""Keeping a program within its permit."""

import math
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic
from typing import Self

from bulkheads.api.permit import Permit
from bulkheads.cli.output import Failure, notice
from bulkheads.cli.run import watchdog
from bulkheads.cli.run.program import CANNOT_RUN, Program
from bulkheads.pool import identity

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_PASSED_ON = (*_ENDING, signal.SIGALRM, signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT)

_CHECK_INTERVAL = 0.1
_KILL_MARGIN = 0.25
"""KILL comes this long before the permit can expire."""
_MOMENT = 1.0
"""For leftovers to end by themselves, for a revoked program to obey TERM, and for KILL to take effect."""


class Supervisor:
    """Until `run`, a signal that would end the program ends this process instead, and so the wait."""

    def __init__(self, program: Program, grace: float) -> None:
        self.was_stopped = False
        """Whether the program was cut short for the permit's sake."""
        self.passed_on: set[int] = set()
        self._program, self._grace = program, grace
        self._expiry = self._notice_period = math.inf
        self._term_by = self._kill_by = self._give_up_at = math.inf
        self._sent = (math.inf, math.inf)
        self._has_watchdog = True

    def __enter__(self) -> Self:
        _handle(_ENDING, lambda number, _: sys.exit(128 + number))
        self._socket, far_end = socket.socketpair()
        with far_end:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", watchdog.__file__, str(self._program.pid), str(self._grace)],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=self._program.tripwire,
            )
        if self._socket.recv(1) != watchdog.READY:
            raise Failure("the watchdog did not start, so the program was not run", exit_code=CANNOT_RUN)
        self._socket.setblocking(False)
        # If this process is killed, its slots must stay taken until the program has been stopped.
        identity.companions += [self._program.pid, self._watchdog.pid]
        return self

    def __exit__(self, *_: object) -> None:
        if self._program.returncode is None:
            self._program.send(signal.SIGKILL)
            os.waitpid(self._program.pid, 0)
        self._watchdog.kill()
        self._watchdog.wait()

    def run(self, permit: Permit) -> None:
        """Start the program, and return when nothing is left of it."""
        program = self._program
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        _handle((*_PASSED_ON, signal.SIGCHLD), lambda *_: None)
        try:
            self._set_deadlines(permit)
            if not permit.lost:
                program.start()
            while self._is_running():
                sources = [signals, self._socket.fileno()] if self._has_watchdog else [signals]
                ready = select.select(sources, [], [], _CHECK_INTERVAL)[0]
                self._set_deadlines(permit)
                for number in os.read(signals, 4096) if signals in ready else ():
                    if number != signal.SIGCHLD:
                        self.passed_on.add(number)
                        program.send(number)
                self._follow_program(permit)
        except BaseException:
            program.family.send(signal.SIGKILL)
            raise
        finally:
            program.take_terminal_back()

    def _is_running(self) -> bool:
        program = self._program
        return program.returncode is None or (program.family.is_alive() and monotonic() < self._give_up_at)

    def _follow_program(self, permit: Permit) -> None:
        program = self._program
        was_running = program.returncode is None
        suspended_by = program.reap()
        # After reaping: the watchdog speaks before it signals, so a death by its hand is known as such.
        self._hear_watchdog(permit, was_running)
        if was_running and program.returncode is not None:
            self._term_by = min(self._term_by, monotonic() + min(_MOMENT, self._grace))
        elif suspended_by and program.follow_suspension(suspended_by):
            self._set_deadlines(permit)
            program.send(signal.SIGCONT)

    def _set_deadlines(self, permit: Permit) -> None:
        now = monotonic()  # Read first, so that a delay here can only bring the deadlines forward.
        left = permit.expires_in
        if left == 0:
            # Its slot may be in use already, so the full grace cannot be given.
            term_at = 0.0
            kill_at = self._kill_by = min(self._kill_by, self._sent[1], now + _MOMENT)
        else:
            if abs(now + left - self._expiry) > _KILL_MARGIN:
                # Two thirds of a lease are left for riding out a fault.
                self._expiry, self._notice_period = now + left, min(self._grace, left / 3)
            kill_at = now + left - _KILL_MARGIN
            term_at = min(kill_at - self._notice_period, self._term_by)
        if any(abs(new - old) > 0.01 for new, old in zip((term_at, kill_at), self._sent, strict=True)):
            with suppress(OSError):
                self._socket.send(f"{term_at} {kill_at}\n".encode())
            self._sent = (term_at, kill_at)
        if now >= kill_at + _CHECK_INTERVAL:
            self._kill()

    def _hear_watchdog(self, permit: Permit, was_running: bool) -> None:
        try:
            message = self._socket.recv(1) if self._has_watchdog else None
        except BlockingIOError:
            message = None
        except ConnectionError:
            message = b""
        if message == watchdog.STOPPING and not was_running:
            notice("stopping the processes that the program left running")
        elif message == watchdog.STOPPING and permit.lost:
            self._note_stop("its permit is lost")
        elif message == watchdog.STOPPING:
            self._note_stop("its permit is about to expire, by maxHold or because Redis does not answer")
        elif message == b"":
            self._has_watchdog = False
            self._kill()
            if was_running and self._program.returncode is None:
                self._note_stop("its watchdog has ended")
        elif was_running and self._give_up_at < math.inf:
            self._note_stop("its permit is lost")

    def _kill(self) -> None:
        self._program.family.send(signal.SIGKILL)
        self._give_up_at = min(self._give_up_at, monotonic() + _MOMENT)

    def _note_stop(self, cause: str) -> None:
        if not self.was_stopped:
            self.was_stopped = True
            notice(f"stopping the program: {cause}")


def _handle(numbers: Iterable[int], handler: signal._HANDLER) -> None:
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
            signal.signal(number, handler)
