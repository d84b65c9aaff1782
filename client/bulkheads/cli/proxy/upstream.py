"""The one server that requests go to."""

from collections.abc import Awaitable

import aiohttp
from aiohttp import web
from yarl import URL

from bulkheads.cli.proxy import headers
from bulkheads.cli.proxy.settings import Settings
from bulkheads.integrations import _forward_proxy

PARSER_LIMITS = {"max_line_size": 32 * 1024, "max_field_size": 32 * 1024, "max_headers": 128}
"""For requests and responses alike."""
READ_BUFFER = 64 * 1024

_CONNECT_TIMEOUT = 10.0
# Many servers close an idle connection after 5 s, and a request that is sent at that moment is lost.
_KEEP_IDLE_CONNECTIONS = 4.0


class Upstream:
    def __init__(self, settings: Settings) -> None:
        url = URL(settings.upstream)
        self._scheme, self._authority = url.scheme, url.host_port_subcomponent or ""
        self._prefix = url.raw_path.rstrip("/")
        is_direct = _forward_proxy.is_exempt(self._authority)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=settings.tls, keepalive_timeout=_KEEP_IDLE_CONNECTIONS
            ),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT),
            proxy=None if is_direct else _forward_proxy.configured(url.scheme),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=headers.ADDED_TO_REQUESTS,
            auto_decompress=False,
            read_bufsize=READ_BUFFER,
            **PARSER_LIMITS,  # type: ignore[arg-type]
        )

    def send(
        self, request: web.BaseRequest, body: object, each_attempt: aiohttp.ClientMiddlewareType
    ) -> Awaitable[aiohttp.ClientResponse]:
        # The whole target is given as the path, unparsed, so it can name no host and keeps its bytes.
        target = self._prefix + request.raw_path
        return self._session.request(
            request.method,
            URL.build(scheme=self._scheme, authority=self._authority, path=target, encoded=True),
            headers=headers.for_upstream(request.headers),
            data=body,
            allow_redirects=False,
            middlewares=(each_attempt,),
        )

    def through_proxy(self, location: str) -> str:
        """A redirect to the upstream's own URL would take the client around the limit."""
        for base in (f"{self._scheme}://{self._authority}{self._prefix}", self._prefix):
            path = location.removeprefix(base)
            if location.startswith(f"{base}/") and not path.startswith(("//", "/\\")):
                return path
        return location

    async def close(self) -> None:
        await self._session.close()
