"""Transports for httpx, with which each request holds a permit until its response's body ends."""

import httpx

from bulkheads.api.permit import Permit
from bulkheads.integrations import _httpx
from bulkheads.integrations._outgoing import kept_permit

__all__ = ["AsyncBulkheadTransport", "BulkheadTransport", "permit_of"]


class _Body(_httpx.Body, httpx.SyncByteStream):
    pass


class _AsyncBody(_httpx.AsyncBody, httpx.AsyncByteStream):
    pass


class BulkheadTransport(_httpx.SyncTransport, httpx.BaseTransport):
    """For `httpx.Client(transport=...)`. `transport` does the sending, and is closed with this one.

    `bulkhead` may be a name. The options are those of `permit()`, which may be functions of the request,
    and `pause_scope`. A request that is refused raises the BulkheadError.
    """

    _library = httpx
    _body_class = _Body
    _needed_base = httpx.BaseTransport
    _default = httpx.HTTPTransport


class AsyncBulkheadTransport(_httpx.AsyncTransport, httpx.AsyncBaseTransport):
    """`BulkheadTransport` for `httpx.AsyncClient`, on asyncio."""

    _library = httpx
    _body_class = _AsyncBody
    _needed_base = httpx.AsyncBaseTransport
    _default = httpx.AsyncHTTPTransport


def permit_of(response: httpx.Response) -> Permit:
    """The permit that its request was sent with, to `settle`, before or after the body has been read."""
    return kept_permit(response.extensions)
