"""A Django view decorator that holds a permit for each request, under WSGI or ASGI."""

import functools
from asyncio import CancelledError, _get_running_loop
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from inspect import isawaitable, unwrap
from typing import Any, Unpack, cast
from weakref import WeakKeyDictionary, WeakSet

from asgiref.sync import SyncToAsync, async_to_sync
from django.core.handlers.asgi import ASGIRequest
from django.core.signals import request_finished
from django.http import HttpRequest, HttpResponse
from django.utils.log import log_response

from bulkheads.api.guard import is_async
from bulkheads.api.limiter import Limiter
from bulkheads.api.options import GuardOptions
from bulkheads.api.permit import AcquiredPermit, Permit
from bulkheads.api.steps import inside
from bulkheads.errors import BulkheadError
from bulkheads.integrations._answers import Answer, Answers, check_on_refused
from bulkheads.integrations._requests import RequestLimit
from bulkheads.spec import Duration
from bulkheads.waiting.call import Call
from bulkheads.waiting.sites import NOWHERE, Site

__all__ = ["limit"]

OnRefused = Callable[[HttpRequest, BulkheadError], HttpResponse | None]

_held_by_asgi_request: WeakKeyDictionary[object, WeakSet[Permit]] = WeakKeyDictionary()
"""By asgiref's context, which is all that a request's tasks and its thread have in common."""


def limit[View: Callable[..., Any]](
    bulkhead: Limiter | str,
    *,
    on_refused: OnRefused | None = None,
    retry_after: Duration = 1,
    **options: Unpack[GuardOptions],
) -> Callable[[View], View]:
    """Decorate a plain or async view, a view's method or a view class. The permit lasts to the last byte.

    The options are those of `permit()`, and may be functions of the request. A refusal is a 503. Its
    Retry-After is the error's `retry_after`, or else this one. Instead, `on_refused(request, error)` may
    return a response.
    """
    return _Limit(RequestLimit(bulkhead, options, _label), Answers(retry_after), check_on_refused(on_refused))


class _Limit:
    def __init__(self, request_limit: RequestLimit, answers: Answers, on_refused: OnRefused | None) -> None:
        self._request_limit, self._answers, self._on_refused = request_limit, answers, on_refused

    def __call__[View: Callable[..., Any]](self, view: View) -> View:
        if isinstance(view, type) and hasattr(view, "dispatch"):
            view.dispatch = self(view.dispatch)
            return view
        if not callable(view) or isinstance(view, type):
            raise TypeError(f"limit goes on a view, not on {view!r:.60}")
        site = (view.__code__, -1) if hasattr(view, "__code__") else NOWHERE

        async def async_view(*args: Any, **kwargs: Any) -> Any:
            request = _request_in(args)
            if not isinstance(permit := self._permit_for(request, site), Permit):
                return permit
            try:
                await permit._take_async()
            except BulkheadError as refusal:
                return self._refuse(request, refusal)
            with _holding(permit, request):
                response = _cover(view(*args, **kwargs), request, permit)
            return await response if isawaitable(response) else response

        def plain_view(*args: Any, **kwargs: Any) -> Any:
            if _belongs_to_async_class(view, args):
                return async_view(*args, **kwargs)
            request = _request_in(args)
            if not isinstance(permit := self._permit_for(request, site), Permit):
                return permit
            try:
                _take_in_thread(permit, request)
            except BulkheadError as refusal:
                return self._refuse(request, refusal)
            with _holding(permit, request):
                return _cover(view(*args, **kwargs), request, permit)

        return cast(View, functools.wraps(view)(async_view if is_async(view) else plain_view))

    def _permit_for(self, request: HttpRequest, site: Site) -> AcquiredPermit | HttpResponse:
        """A permit that is yet to be taken, or the answer to options that are out of bounds."""
        options = self._request_limit.options_for(request)
        try:
            return AcquiredPermit(self._request_limit.bulkhead, Call(**options), site)
        except ValueError as error:
            return _response_for(self._answers.to_bad_option(error))

    def _refuse(self, request: HttpRequest, refusal: BulkheadError) -> HttpResponse:
        answer = self._answers.to_refusal(refusal)
        response = self._on_refused(request, refusal) if self._on_refused else None
        if response is None:
            response = _response_for(answer)
        # Django would log a 503 as an error, and so mail the admins about each one.
        log_response(
            "%s: %s",
            response.reason_phrase,
            request.path,
            response=response,
            request=request,
            level="warning",
        )
        return response


def _belongs_to_async_class(view: Any, args: tuple[Any, ...]) -> bool:
    """Such a class's `dispatch` is a plain method that returns a coroutine."""
    # method_decorator binds the method, and wraps that in a partial.
    method = unwrap(view, stop=lambda layer: isinstance(layer, functools.partial))
    instance = getattr(getattr(method, "func", None), "__self__", args[0] if args else None)
    return getattr(instance, "view_is_async", False)


def _request_in(args: tuple[Any, ...]) -> HttpRequest:
    """It follows `self`, if the view is a method."""
    for argument in args[:2]:
        if isinstance(_plain_request(argument), HttpRequest):
            return cast(HttpRequest, argument)
    raise TypeError(
        "limit goes on a view, whose first argument is the request: for other functions use guard"
    )


def _plain_request(request: Any) -> Any:
    """Django REST framework wraps it."""
    return getattr(request, "_request", request)


def _label(request: HttpRequest) -> str:
    if request.resolver_match is None:
        return f"{request.method} {request.path}"
    return f"{request.method} /{request.resolver_match.route.removeprefix('^').removesuffix('$')}"


def _response_for(answer: Answer) -> HttpResponse:
    return HttpResponse(answer.body, status=answer.status.value, headers=answer.headers)


def _take_in_thread(permit: AcquiredPermit, request: HttpRequest) -> None:
    if isinstance(_plain_request(request), ASGIRequest) and not _get_running_loop():
        # A wait on the loop is cancelled if the client leaves.
        async_to_sync(permit._take_async)()
    else:
        permit._take()


@contextmanager
def _holding(permit: Permit, request: HttpRequest) -> Iterator[None]:
    """For the view's code. Unless that fails, the permit then lasts until Django ends the request."""
    context = SyncToAsync.thread_sensitive_context.get(None)
    is_served = request.resolver_match is not None
    if is_served:
        _release_at_close(permit, _plain_request(request))
        if context:
            _held_by_asgi_request.setdefault(context, WeakSet()).add(permit)
    try:
        with inside(permit):
            yield
    except BaseException as error:
        # A cancelled view's query goes on in the request's thread, and the request's end waits for that.
        if not (isinstance(error, CancelledError) and is_served and context):
            permit.release()
        raise


def _release_at_close(permit: Permit, request: HttpRequest) -> None:
    """Django closes the request with the response that it sends, even if a middleware replaced the view's."""
    close = request.close

    def release_and_close() -> None:
        vars(request).pop("close", None)  # It is a reference cycle.
        permit.release()
        close()

    vars(request)["close"] = release_and_close


def _cover(response: Any, request: HttpRequest, permit: Permit) -> Any:
    """The view's result, made ready to be sent under the permit."""
    if isawaitable(response):
        return _cover_awaited(response, request, permit)
    is_stream = getattr(response, "streaming", False)
    # Replacing a file's content would turn sendfile off.
    if is_stream and getattr(response, "file_to_stream", None) is None:
        steps = _async_steps if response.is_async else _steps
        response.streaming_content = steps(response.streaming_content, permit)
    # If the view was called directly, as in a test, nothing will close its request.
    if request.resolver_match is None:
        if is_stream:
            response._resource_closers.append(permit.release)
        else:
            permit.release()
    return response


async def _cover_awaited(response: Awaitable[Any], request: HttpRequest, permit: Permit) -> Any:
    with _holding(permit, request):
        return _cover(await response, request, permit)


def _release_unclosed(**_: object) -> None:
    """Under ASGI, Django closes nothing if the client left before the response was ready."""
    if context := SyncToAsync.thread_sensitive_context.get(None):
        for permit in _held_by_asgi_request.pop(context, ()):
            permit.release()


request_finished.connect(_release_unclosed)


def _steps(chunks: Iterator[bytes], permit: Permit) -> Iterator[bytes]:
    """The same chunks, made where `current_permit()` finds the permit."""
    while True:
        with inside(permit):
            if (chunk := next(chunks, None)) is None:
                return
        yield chunk


async def _async_steps(chunks: AsyncIterator[bytes], permit: Permit) -> AsyncIterator[bytes]:
    while True:
        with inside(permit):
            if (chunk := await anext(chunks, None)) is None:
                return
        yield chunk
