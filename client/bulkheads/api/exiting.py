"""Calls that meet the end of the process."""

import threading

from bulkheads.errors import BulkheadUnavailableError

EXITING = "the process is exiting"


def let_daemon_threads_end_quietly() -> None:
    """Their calls are refused at exit, as something may wait for them. That deserves no traceback."""
    report = threading.excepthook

    def report_unless_exiting(failure: threading.ExceptHookArgs) -> None:
        error = failure.exc_value
        if not (isinstance(error, BulkheadUnavailableError) and error.cause == EXITING):
            report(failure)

    threading.excepthook = report_unless_exiting
