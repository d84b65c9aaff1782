"""The program's process group, and its share of the terminal."""

import fcntl
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn
lazy import ctypes

from bulkheads.cli.output import Failure, notice
from bulkheads.cli.run.watchdog import Family, signal_group

CANNOT_RUN, NOT_FOUND = 126, 127

_PR_SET_CHILD_SUBREAPER = 36


def check_command(name: str) -> None:
    """Fail before queueing, and without using up a permit."""
    if shutil.which(name):
        return
    if (os.sep in name and os.path.exists(name)) or shutil.which(name, os.F_OK):
        raise Failure(f"{name}: it is not an executable file", exit_code=CANNOT_RUN)
    raise Failure(f"{name}: command not found", exit_code=NOT_FOUND)


class Program:
    """Forked at once, and held back until `start`.

    So no thread exists yet at the fork, and the watchdog knows the group before anything runs in it.
    """

    def __init__(self, command: Sequence[str]) -> None:
        _adopt_orphans()
        # An inherited SIG_IGN would discard the exit code.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        held, self._starter = os.pipe()
        self.tripwire = os.pipe()
        """Both ends, for this process and the watchdog to keep open."""
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._starter)
            os.set_inheritable(self.tripwire[0], True)
            _become(command, held)
        os.close(held)
        os.setpgid(self.pid, self.pid)
        _arm(self.tripwire, self.pid)
        self.family = Family(self.pid, os.getpid())
        self.returncode: int | None = None
        """As in subprocess: negative for a signal."""
        self.had_terminal = False
        self.terminal: int | None = None
        with suppress(OSError):
            self.terminal = os.open("/dev/tty", os.O_RDWR)

    def start(self) -> None:
        # Taking the terminal back, and writing to it, happen from the background.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        # In a pipeline, a pager may need the terminal more. There the program gets it when it asks.
        if os.isatty(0) and os.isatty(1):
            self._lend_terminal()
        with suppress(BrokenPipeError):
            os.write(self._starter, b"!")

    def send(self, number: int) -> None:
        """Signal its own group, as a terminal would."""
        signal_group(self.pid, number)

    def reap(self) -> int | None:
        """Collect every child that has ended, orphans too. Returns the signal that suspended the program."""
        suspended_by = None
        with suppress(ChildProcessError):
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = change
                if pid == self.pid and os.WIFSTOPPED(status):
                    suspended_by = os.WSTOPSIG(status)
                elif pid == self.pid:
                    self.returncode = os.waitstatus_to_exitcode(status)
        return suspended_by

    def follow_suspension(self, number: int) -> bool:
        """Act as one job with the program. Returns, perhaps after `fg`, whether it should be continued."""
        if self.terminal is None or number == signal.SIGSTOP:
            return False
        if number != signal.SIGTSTP and self._lend_terminal():
            return True
        had_terminal = self.take_terminal_back()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        # Unless the signal came by way of this process, the rest of the job has yet to hear of it.
        os.kill(0 if had_terminal or number != signal.SIGTSTP else os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        if had_terminal or number != signal.SIGTSTP:
            return self._lend_terminal() or number == signal.SIGTSTP
        return True

    def take_terminal_back(self) -> bool:
        return self._pass_terminal(self.pid, os.getpgrp())

    def _lend_terminal(self) -> bool:
        is_lent = self._pass_terminal(os.getpgrp(), self.pid)
        self.had_terminal |= is_lent
        return is_lent

    def _pass_terminal(self, owner: int, heir: int) -> bool:
        with suppress(OSError):
            if self.terminal is not None and os.tcgetpgrp(self.terminal) == owner:
                os.tcsetpgrp(self.terminal, heir)
                return True
        return False


def _become(command: Sequence[str], held: int) -> NoReturn:
    code = CANNOT_RUN
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that.
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if os.read(held, 1):
            os.execvp(command[0], list(command))
    except OSError as error:
        code = NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
        notice(f"{command[0]}: {error.strerror}; if it is a script, check its #! line and its line endings")
    finally:
        os._exit(code)


def _arm(tripwire: Sequence[int], group: int) -> None:
    """Have the kernel kill the group if this process and the watchdog both die, as by `pkill -9 python`.

    The last close of either end signals the other. The program inherits the reading end, so that one stays
    open to be signalled. If the program closes it, whichever end is closed second does that.
    """
    if sys.platform == "linux":
        for end in tripwire:
            with suppress(OSError):  # Some sandboxes' kernels lack these.
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def _adopt_orphans() -> None:
    """Many containers' first process reaps nothing, and a zombie would keep the group from ever emptying."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
