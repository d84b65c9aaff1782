"""A FastAPI dependency that holds a permit for each request of a route or a router."""

from collections.abc import AsyncIterator, Callable
from typing import NoReturn, Unpack

import fastapi
from fastapi import HTTPException
from fastapi.requests import HTTPConnection

from bulkheads.api.limiter import Limiter
from bulkheads.api.options import GuardOptions
from bulkheads.api.permit import Permit
from bulkheads.errors import BulkheadError
from bulkheads.integrations._answers import Answer, Answers, check_on_refused
from bulkheads.integrations._inbox import DEFAULT_BUFFER, Inbox, check_max_buffer
from bulkheads.integrations._requests import RequestLimit
from bulkheads.spec import Duration

__all__ = ["limit"]

if tuple(map(int, fastapi.__version__.split(".")[:2])) < (0, 118):
    raise ImportError("bulkheads needs FastAPI 0.118 or later: earlier ones end a dependency before a stream")

# nginx's status for this, which only the access log sees.
_CLIENT_LEFT = 499


def limit(
    bulkhead: Limiter | str,
    *,
    on_refused: Callable[[HTTPConnection, BulkheadError], Exception | None] | None = None,
    retry_after: Duration = 1,
    max_buffer: int = DEFAULT_BUFFER,
    **options: Unpack[GuardOptions],
) -> Callable[..., AsyncIterator[Permit]]:
    """For `Depends()`. It waits without a thread, gives the permit, and holds it until the response is sent.

    The options are those of `permit()`, and may be functions of the request. A refusal is a 503. Its
    Retry-After is the error's `retry_after`, or else this one. Instead, `on_refused(request, error)` may
    return an exception to raise, such as an HTTPException.

    To notice that a queued client has left, it reads the request until it has `max_buffer` bytes.
    """
    request_limit, answers = RequestLimit(bulkhead, options, _label), Answers(retry_after)
    check_on_refused(on_refused)
    check_max_buffer(max_buffer)

    def refuse(request: HTTPConnection, refusal: BulkheadError) -> NoReturn:
        answer = answers.to_refusal(refusal)
        raise (on_refused and on_refused(request, refusal)) or _exception_for(answer) from refusal

    async def bulkhead_permit(request: HTTPConnection) -> AsyncIterator[Permit]:
        chosen = request_limit.options_for(request)
        try:
            permit = request_limit.bulkhead.permit(**chosen)
        except ValueError as error:
            raise _exception_for(answers.to_bad_option(error)) from error
        # Starlette has no public way to give a request back what was read from it.
        fields = vars(request)
        receive = fields["_receive"]
        inbox = Inbox(receive, max_buffer)
        try:
            refusal = await inbox.wait_for(permit)
            if inbox.client_left:
                raise HTTPException(_CLIENT_LEFT, "The client has left.")
            fields["_receive"] = inbox.receiver
            # All that can still come is a disconnect, and a streaming response listens for that itself.
            if fields.get("_stream_consumed") or inbox.has_whole_body:
                inbox.stop_listening()
            if refusal:
                refuse(request, refusal)
            yield permit
        finally:
            inbox.close()
            await permit.release_async()

    return bulkhead_permit


def _label(request: HTTPConnection) -> str:
    scope = request.scope
    # Newer versions keep an included router's prefix apart from its routes.
    included = scope.get("fastapi", {}).get("effective_route_context")
    route = getattr(included, "starlette_route", None) or included or scope.get("route")
    path = f"{scope.get('root_path', '')}{route.path}" if route else scope["path"]
    return f"{scope.get('method', 'WebSocket')} {path}"


def _exception_for(answer: Answer) -> HTTPException:
    return HTTPException(answer.status.value, answer.text, answer.advice)
