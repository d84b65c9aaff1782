"""The responses that the proxy gives in place of the upstream's."""

from http import HTTPStatus

import aiohttp
from aiohttp import web

from bulkheads.cli.proxy import headers
from bulkheads.integrations._answers import Answer, Answers

HEALTHY = Answer(HTTPStatus.OK, "ok")
LOST = Answer(HTTPStatus.GATEWAY_TIMEOUT, "The request was cut off, because its permit was lost.")


class UpstreamError(Exception):
    """Its text is fit for the log. That of aiohttp's errors may hold a query, and so credentials."""


class ProxyAnswers(Answers):
    def to_upstream_failure(self, failure: Exception) -> Answer:
        if isinstance(failure, TimeoutError):
            self._warn(TimeoutError("the upstream did not answer in time"))
            return Answer(HTTPStatus.GATEWAY_TIMEOUT, "The upstream did not answer in time.")
        is_safe = isinstance(failure, aiohttp.ClientConnectorError | UpstreamError)
        self._warn(UpstreamError(f"the upstream failed: {failure if is_safe else type(failure).__name__}"))
        return Answer(HTTPStatus.BAD_GATEWAY, "The upstream could not be reached, or gave no valid answer.")


def to_upload_failure(failure: Exception) -> Answer:
    if isinstance(failure, TimeoutError):
        return Answer(HTTPStatus.REQUEST_TIMEOUT, "The request's body did not arrive in time.")
    return Answer(HTTPStatus.BAD_REQUEST, "Bad request: its body is malformed")


def to_unsupported(request: web.BaseRequest) -> Answer | None:
    if request.method == "CONNECT" or not request.raw_path.startswith("/"):
        return Answer(HTTPStatus.BAD_REQUEST, "Bad request: this is a reverse proxy, so ask it for a path")
    # Other upgrades, such as to h2c, are offers that a server may overlook.
    if request.headers.get("Upgrade", "").lower() == "websocket":
        return Answer(HTTPStatus.NOT_IMPLEMENTED, "This proxy does not carry WebSockets.")
    if headers.has_unknown_transfer_coding(request.headers):
        return Answer(HTTPStatus.NOT_IMPLEMENTED, "This proxy carries no Transfer-Encoding but chunked.")
    return None


def as_response(answer: Answer) -> web.Response:
    own = {"Server": "bulkheads", "Proxy-Status": "bulkheads"}
    return web.Response(status=answer.status, headers=answer.headers | own, body=answer.body)
