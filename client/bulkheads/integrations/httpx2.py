"""Transports for httpx2, with which each request holds a permit until its response's body ends."""

import httpx2

from bulkheads.api.permit import Permit
from bulkheads.integrations import _httpx
from bulkheads.integrations._outgoing import kept_permit

__all__ = ["AsyncBulkheadTransport", "BulkheadTransport", "permit_of"]


class _Body(_httpx.Body, httpx2.SyncByteStream):
    pass


class _AsyncBody(_httpx.AsyncBody, httpx2.AsyncByteStream):
    pass


class BulkheadTransport(_httpx.SyncTransport, httpx2.BaseTransport):
    """For `httpx2.Client(transport=...)`. `transport` does the sending, and is closed with this one.

    `bulkhead` may be a name. The options are those of `permit()`, which may be functions of the request,
    and `pause_scope`. A request that is refused raises the BulkheadError.
    """

    _library = httpx2
    _body_class = _Body
    _needed_base = httpx2.BaseTransport
    _default = httpx2.HTTPTransport


class AsyncBulkheadTransport(_httpx.AsyncTransport, httpx2.AsyncBaseTransport):
    """`BulkheadTransport` for `httpx2.AsyncClient`, on asyncio."""

    _library = httpx2
    _body_class = _AsyncBody
    _needed_base = httpx2.AsyncBaseTransport
    _default = httpx2.AsyncHTTPTransport


def permit_of(response: httpx2.Response) -> Permit:
    """The permit that its request was sent with, to `settle`, before or after the body has been read."""
    return kept_permit(response.extensions)
