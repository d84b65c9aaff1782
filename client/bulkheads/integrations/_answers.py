"""The HTTP responses that an adapter gives in place of the application's."""

import logging
import math
from http import HTTPStatus
from inspect import iscoroutinefunction
from time import monotonic
from typing import NamedTuple

from bulkheads.errors import BulkheadError, BulkheadNotFoundError
from bulkheads.spec import Duration, check_seconds

log = logging.getLogger("bulkheads")

_SECONDS_BETWEEN_WARNINGS = 60.0


class Answer(NamedTuple):
    status: HTTPStatus
    text: str
    retry_after: int | None = None

    @property
    def body(self) -> bytes:
        return f"{self.text}\n".encode(errors="replace")

    @property
    def advice(self) -> dict[str, str]:
        """The headers that do not describe the body."""
        retry = {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}
        return {"Cache-Control": "no-store", **retry}

    @property
    def headers(self) -> dict[str, str]:
        content = {"Content-Type": "text/plain; charset=utf-8", "Content-Length": str(len(self.body))}
        return content | self.advice


def check_on_refused[F](on_refused: F, *, may_be_async: bool = False) -> F:
    if on_refused is not None and not callable(on_refused):
        raise TypeError(f"on_refused must be a function, not {on_refused!r:.60}")
    if iscoroutinefunction(on_refused) and not may_be_async:
        raise TypeError(f"on_refused must be a plain function, and {on_refused!r:.60} is async")
    return on_refused


class Answers:
    """One adapter's answers. `retry_after` is for refusals that do not say when to come back."""

    def __init__(self, retry_after: Duration = 1) -> None:
        self._retry_after = check_seconds("retry_after", retry_after)
        if math.isinf(self._retry_after):
            raise ValueError("retry_after must be finite")
        self._quiet_until: dict[type, float] = {}

    def to_refusal(self, refusal: BulkheadError) -> Answer:
        # A full bulkhead is no fault, and the client itself logs a Redis that fails.
        if isinstance(refusal, BulkheadNotFoundError):
            self._warn(refusal)
        seconds = self._retry_after if refusal.retry_after is None else refusal.retry_after
        # The error's own text is not for clients: it may name the Redis.
        text = "The service is busy. Try again later."
        return Answer(HTTPStatus.SERVICE_UNAVAILABLE, text, math.ceil(seconds))

    def to_bad_option(self, error: ValueError) -> Answer:
        """For an option that came from the request, and is out of bounds."""
        self._warn(error)
        return Answer(HTTPStatus.BAD_REQUEST, f"Bad request: {error}")

    def _warn(self, error: Exception) -> None:
        if (now := monotonic()) >= self._quiet_until.get(type(error), -math.inf):
            self._quiet_until[type(error)] = now + _SECONDS_BETWEEN_WARNINGS
            log.warning("turning requests away: %s", error)
