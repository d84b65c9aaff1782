"""An adapter for requests, with which each request holds a permit until its response's body ends."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, Unpack, cast
from urllib.parse import urlsplit
from weakref import WeakMethod

from requests import PreparedRequest, Response
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry

from bulkheads.api.limiter import Limiter
from bulkheads.api.permit import Permit
from bulkheads.integrations._outgoing import PERMIT, RequestLimiter, RequestOptions, kept_permit, label
from bulkheads.runtime.dropped import watcher

__all__ = ["BulkheadAdapter", "permit_of"]

_MOST_IDLE_CONNECTIONS = 100


class BulkheadAdapter(BaseAdapter):
    """For `session.mount(prefix, ...)`. `adapter` does the sending, and is closed with this one.

    `bulkhead` may be a name. The options are those of `permit()`, which may be functions of the prepared
    request, and `pause_scope`. A request that is refused raises the BulkheadError.
    """

    def __init__(
        self, bulkhead: Limiter | str, adapter: BaseAdapter | None = None, **options: Unpack[RequestOptions]
    ) -> None:
        super().__init__()
        if not isinstance(adapter, BaseAdapter | None):
            raise TypeError(f"adapter must be one of requests, such as an HTTPAdapter, not {adapter!r:.80}")
        self._limiter = RequestLimiter(bulkhead, options, _describe)
        self._bulkhead, self._options = bulkhead, options
        self._adapter = adapter or HTTPAdapter(pool_maxsize=_MOST_IDLE_CONNECTIONS)
        if isinstance(adapter, HTTPAdapter) and not isinstance(adapter.max_retries, _RetryWithPermits):
            adapter.max_retries = _RetryWithPermits(Retry.from_int(adapter.max_retries))

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        sending, is_streaming = _Sending(self._limiter, request), False
        token = _sendings.set((*_sendings.get(), sending))
        try:
            sending.permit.take()
            response = self._adapter.send(request, *args, **kwargs)
            sending.note_response(response.status_code, response.headers)
            vars(response)[PERMIT] = permit = sending.permit
            # Digest authentication sends its second request through this.
            response.connection = cast(HTTPAdapter, self)
            # A response from a cache or a mock has no connection, and so no end to wait for.
            if getattr(response.raw, "connection", None):
                _OpenBody(response.raw, permit)
                is_streaming = True
            return response
        finally:
            _sendings.reset(token)
            if not is_streaming:
                sending.permit.release()

    def close(self) -> None:
        self._adapter.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A session is pickled with its adapters."""
        return partial(type(self), **self._options), (self._bulkhead, self._adapter)


def permit_of(response: Response) -> Permit:
    """The permit that its request was sent with, to `settle`, before or after the body has been read."""
    return kept_permit(vars(response))


class _OpenBody:
    """Stands in for three methods of urllib3's response, to release the permit when that ends.

    It holds the response weakly, so one that is dropped is freed at once.
    """

    def __init__(self, body: Any, permit: Permit) -> None:
        self._permit, self._watch = permit, watcher.add(body, permit.release)
        self._close, self._release_conn, self._stream = map(
            WeakMethod, (body.close, body.release_conn, body.stream)
        )
        body.close, body.release_conn, body.stream = self.close, self.release_conn, self.stream

    def close(self) -> None:
        self._end_with(self._close())

    def release_conn(self) -> None:
        self._end_with(self._release_conn())

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        stream: Any = self._stream()
        return self._watch.follow(stream(*args, **kwargs))

    def _end_with(self, method: Callable[[], None] | None) -> None:
        watcher.remove(self._watch)
        try:
            if method:
                method()
        finally:
            self._permit.release()


class _Sending:
    """One call of `send`, in which urllib3 may make several attempts."""

    def __init__(self, limiter: RequestLimiter, request: PreparedRequest) -> None:
        self._limiter, self._request = limiter, request
        self.prepare_attempt()

    def prepare_attempt(self) -> None:
        self.permit, self._has_response = self._limiter.permit_for(self._request), False

    def note_response(self, status: int, headers: Any) -> None:
        # The response on which the retries run out is seen by them, and then by `send`.
        if not self._has_response:
            self._has_response = True
            self.permit.note_response(status, headers)


_sendings: ContextVar[tuple[_Sending, ...]] = ContextVar("bulkheads.sendings", default=())
"""Those under way in this thread: one for each BulkheadAdapter, where they wrap one another."""


class _RetryWithPermits(Retry):
    """Stands in for an adapter's `max_retries`. Each retry takes a new permit, and none is held between."""

    def __init__(self, retry: Retry) -> None:
        vars(self).update(vars(retry))
        self._retry = retry

    def new(self, **changes: Any) -> _RetryWithPermits:
        return _RetryWithPermits(self._retry.new(**changes))

    def is_retry(self, *args: Any, **kwargs: Any) -> bool:
        return self._retry.is_retry(*args, **kwargs)

    def increment(self, *args: Any, **kwargs: Any) -> _RetryWithPermits:
        if (response := kwargs.get("response")) is not None:
            for sending in _sendings.get():
                sending.note_response(response.status, response.headers)
        return _RetryWithPermits(self._retry.increment(*args, **kwargs))

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        for sending in _sendings.get():
            sending.permit.release()
        self._retry.sleep(response)
        for sending in _sendings.get():
            sending.prepare_attempt()
            sending.permit.take()


def _describe(request: PreparedRequest) -> str:
    url = urlsplit(request.url or "")
    return label(request.method or "", url.netloc.rpartition("@")[2], url.path)
