"""Which headers pass through the proxy, and keeping their bytes."""

from aiohttp import http_writer
from multidict import CIMultiDict, CIMultiDictProxy, istr

Headers = CIMultiDict[str]

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
# The proxy names the upstream's host, and answers Expect itself.
_NOT_FOR_UPSTREAM = _HOP_BY_HOP | {"expect", "host"}

ADDED_TO_REQUESTS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
"""What aiohttp would add to a request that lacks it."""
_ADDED_TO_RESPONSES = (istr("Content-Type"), istr("Server"))
# aiohttp adds no default where a header has this value, and `_serialize` leaves it out.
_ABSENT = istr("")


def for_upstream(given: CIMultiDictProxy[str]) -> Headers:
    # aiohttp's session keeps only one of two headers whose names differ in case.
    spelling: dict[str, str] = {}
    dropped = _NOT_FOR_UPSTREAM | _named_in_connection(given)
    return CIMultiDict(
        [
            (spelling.setdefault(lower, name), value)
            for name, value in given.items()
            if (lower := name.lower()) not in dropped
        ]
    )


def for_client(given: CIMultiDictProxy[str]) -> Headers:
    dropped = _HOP_BY_HOP | _named_in_connection(given)
    headers = CIMultiDict([header for header in given.items() if header[0].lower() not in dropped])
    for name in _ADDED_TO_RESPONSES:
        headers.setdefault(name, _ABSENT)
    return headers


def has_unknown_transfer_coding(headers: CIMultiDictProxy[str]) -> bool:
    """Such a body would be unreadable without the header, which does not pass."""
    return any(coding.lower() != "chunked" for coding in headers.getall("Transfer-Encoding", ()))


def keep_bytes() -> None:
    """aiohttp leaves out the bytes of a header that are not UTF-8, and has no option to keep them."""
    http_writer._serialize_headers = _serialize


def _serialize(status_line: str, headers: Headers) -> bytes:
    # Nothing here can hold a line break: it has all been through aiohttp's parser.
    lines = [f"{name}: {value}\r\n" for name, value in headers.items() if value is not _ABSENT]
    return f"{status_line}\r\n{''.join(lines)}\r\n".encode(errors="surrogateescape")


def _named_in_connection(headers: CIMultiDictProxy[str]) -> set[str]:
    return {name.strip().lower() for value in headers.getall("Connection", ()) for name in value.split(",")}
