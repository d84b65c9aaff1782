"""One request's way to the upstream, and its response's way back."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from bulkheads.cli.proxy import answers, headers
from bulkheads.cli.proxy.settings import Settings
from bulkheads.cli.proxy.upload import Upload
from bulkheads.cli.proxy.upstream import Upstream
from bulkheads.errors import BulkheadError
from bulkheads.integrations._aiohttp_bodies import notice_malformed_body
from bulkheads.integrations._answers import Answer
from bulkheads.integrations._outgoing import RequestLimiter

_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError, answers.UpstreamError)


@dataclass(frozen=True)
class Route:
    """What all exchanges share."""

    settings: Settings
    limiter: RequestLimiter
    upstream: Upstream
    answers: answers.ProxyAnswers
    is_stopping: Callable[[], bool]


class Exchange:
    """Its task is cancelled when the client leaves, and when the permit is lost."""

    def __init__(self, route: Route, request: web.BaseRequest) -> None:
        """Raises ValueError if the request's key is not valid."""
        self._route, self._request = route, request
        self._permit = route.limiter.permit_for(request)
        self._is_first_attempt = True
        self._upload: Upload | None = None
        self._incoming: aiohttp.ClientResponse | None = None
        self._outgoing: web.StreamResponse | None = None
        self._deadline = asyncio.timeout(None)

    async def run(self) -> web.StreamResponse:
        try:
            async with self._deadline:
                return await self._relay()
        except BulkheadError as refusal:
            answer = self._route.answers.to_refusal(refusal)
        except _FAILURES as failure:
            answer = self._answer_to(failure)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if not (self._permit.lost and task) or task.uncancel():
                raise
            answer = answers.LOST
        finally:
            await self._leave_upstream()
        if self._outgoing is None:
            return decide_keep_alive(answers.as_response(answer), self._request, self._route)
        # Only a broken connection can tell the client that a response which has begun is not whole.
        _reset(self._request)
        return self._outgoing

    async def _relay(self) -> web.StreamResponse:
        self._incoming = incoming = await self._route.upstream.send(
            self._request, self._body(), self._attempt
        )
        if incoming.status < 200 or headers.has_unknown_transfer_coding(incoming.headers):
            raise answers.UpstreamError("it switched protocols, or used a Transfer-Encoding but chunked")
        passed = headers.for_client(incoming.headers)
        if location := passed.get("Location"):
            passed["Location"] = self._route.upstream.through_proxy(location)

        content = incoming.content
        if content.is_eof():
            # The server writes it, in one piece, once the permit is back.
            body = content.read_nowait()
            whole = web.Response(status=incoming.status, reason=incoming.reason, headers=passed, body=body)
            return decide_keep_alive(whole, self._request, self._route)

        self._outgoing = outgoing = web.StreamResponse(
            status=incoming.status, reason=incoming.reason, headers=passed
        )
        notice_malformed_body(incoming)
        await decide_keep_alive(outgoing, self._request, self._route).prepare(self._request)
        while not content.at_eof():
            self._wait_for_upstream()
            piece = await content.readany()
            if content.at_eof():
                # A client that has its whole response must find the slot free.
                await self._leave_upstream()
            self._allow(self._route.settings.client_timeout)
            await outgoing.write(piece)
        return outgoing

    def _body(self) -> bytes | Upload | None:
        content = self._request.content
        if content.is_eof():
            return content.read_nowait() or None
        self._upload = Upload(self._request, self._route.settings.client_timeout, self._wait_for_upstream)
        return self._upload

    async def _attempt(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp sends an idempotent request a second time, if its connection breaks before any answer."""
        if not self._is_first_attempt:
            self._deadline.reschedule(None)
            await self._permit.release_async()
            self._permit = self._route.limiter.permit_for(self._request)
        self._is_first_attempt = False
        taking = self._permit.take_async()
        await (self._upload.read_ahead_during(taking) if self._upload else taking)
        self._wait_for_upstream()
        response = await send(request)
        self._permit.note_response(response.status, response.headers)
        return response

    def _wait_for_upstream(self) -> None:
        self._allow(self._route.settings.upstream_timeout)

    def _allow(self, seconds: float) -> None:
        with suppress(RuntimeError):  # The upload has its own task, which may run once more after the end.
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    def _answer_to(self, failure: Exception) -> Answer:
        if self._upload and self._upload.failure:
            return answers.to_upload_failure(self._upload.failure)
        return self._route.answers.to_upstream_failure(failure)

    async def _leave_upstream(self) -> None:
        if self._incoming:
            self._incoming.close()
        if self._upload:
            self._upload.close()
        await self._permit.release_async()


def decide_keep_alive(
    response: web.StreamResponse, request: web.BaseRequest, route: Route
) -> web.StreamResponse:
    ends_with_connection = request.version < HttpVersion11 and response.content_length is None
    # A client that is told to stop sending its body would have its next request taken for the rest.
    if route.is_stopping() or ends_with_connection or not request.content.is_eof():
        response.force_close()
    return response


def _reset(request: web.BaseRequest) -> None:
    if transport := request.transport:
        transport.abort()
