"""Calls that may hang, made so that the test fails and its process can still exit."""

import threading
from concurrent.futures import Future


def in_background(function, *arguments):
    """Call it on a daemon thread, and return a future of the result."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
