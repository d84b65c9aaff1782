"""WSGI middleware, for Flask, Django and the like."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from bulkheads.api.limiter import Limiter
from bulkheads.api.options import GuardOptions
from bulkheads.api.permit import Permit
from bulkheads.errors import BulkheadError
from bulkheads.integrations._answers import Answer, Answers, check_on_refused
from bulkheads.integrations._web import Choice, Chooser, Limit
from bulkheads.spec import Duration

__all__ = ["BulkheadMiddleware", "Limit"]


class BulkheadMiddleware:
    """Holds a permit from before `app` is called until its response has ended or is closed.

    `bulkhead` is a bulkhead, its name or a `Limit`, or a function of the environ that returns
    one of those, or None to exempt the request. The options are those of `permit()`, and may be functions
    of the environ.

    A refusal is a 503. Its Retry-After is the error's `retry_after`, or else this one. Instead,
    `on_refused(environ, error)` may return a WSGI application, such as a Flask response.
    """

    def __init__(
        self,
        app: WSGIApplication,
        bulkhead: Limiter | str | Limit | Callable[[WSGIEnvironment], Choice],
        *,
        on_refused: Callable[[WSGIEnvironment, BulkheadError], WSGIApplication | None] | None = None,
        retry_after: Duration = 1,
        **options: Unpack[GuardOptions],
    ) -> None:
        self.app = app
        self._answers = Answers(retry_after)
        self._chooser = Chooser(bulkhead, options, _label, self._answers)
        self._on_refused = check_on_refused(on_refused)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        choice = self._chooser.choose(environ)
        if choice is None:
            return self.app(environ, start_response)
        permit = self._chooser.permit_for(environ, choice)
        if isinstance(permit, Answer):
            return _send_answer(permit, environ, start_response)

        # The block outlives this call, so it gets a context of its own: the server's thread may serve
        # other requests before it closes this one, and they are not nested in it.
        context = copy_context()
        try:
            context.run(permit.__enter__)
        except BulkheadError as refusal:
            answer = self._answers.to_refusal(refusal)
            response = self._on_refused(environ, refusal) if self._on_refused else None
            if response is None:
                return _send_answer(answer, environ, start_response)
            return response(environ, start_response)
        try:
            return _hold_through(context.run(self.app, environ, start_response), permit, context, environ)
        except BaseException:
            permit.release()
            raise


class _Ending:
    """Closes the application's body, and then releases the permit. Only the first call does anything."""

    def __init__(self, body: Iterable[bytes], permit: Permit, context: Context) -> None:
        self._close_body = getattr(body, "close", None)
        self._permit, self._context = permit, context

    def __call__(self) -> None:
        close_body, self._close_body = self._close_body, None
        try:
            if close_body:
                self._context.run(close_body)
        finally:
            self._permit.release()


class _Body:
    """Not a generator, whose clean-up is skipped if it is closed before its first step."""

    def __init__(self, body: Any, ending: _Ending, context: Context) -> None:
        self.close = ending
        self._body, self._context = body, context
        self._chunks: Iterator[bytes] | None = None

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        try:
            if self._chunks is None:
                self._chunks = self._context.run(iter, self._body)
            return self._context.run(next, self._chunks)
        except BaseException:
            self.close()
            raise


class _SizedBody(_Body):
    """Servers work out the Content-Length of a body that has one chunk."""

    def __len__(self) -> int:
        return len(self._body)


def _hold_through(body: Any, permit: Permit, context: Context, environ: WSGIEnvironment) -> Iterable[bytes]:
    ending = _Ending(body, permit, context)
    if type(body) is environ.get("wsgi.file_wrapper"):
        # The server uses sendfile only if it gets its own wrapper back. One written in C is read-only.
        with suppress(AttributeError):
            body.close = ending
            return body  # type: ignore[no-any-return]
    return (_SizedBody if isinstance(body, Sized) else _Body)(body, ending, context)


def _label(environ: WSGIEnvironment) -> str:
    path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
    # WSGI gives the path's bytes as Latin-1.
    return f"{environ.get('REQUEST_METHOD')} {path.encode('latin-1', 'replace').decode(errors='replace')}"


def _send_answer(answer: Answer, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    start_response(f"{answer.status.value} {answer.status.phrase}", list(answer.headers.items()))
    return [] if environ.get("REQUEST_METHOD") == "HEAD" else [answer.body]
