"""The same routes for the FastAPI dependency and the Django decorator, which no middleware limits.

They use the bulkhead `routes`. A handler that must wait does so until the file named by `until` exists.
"""

import asyncio
import gc
import hashlib
import os
import threading
import time
from os.path import exists

from bulkheads import Bulkhead, current_permit

routes = Bulkhead("routes")
OPTIONS = {
    "key": lambda request: request.headers.get("key"),
    "cost": lambda request: {"tokens": int(request.headers["cost"])} if "cost" in request.headers else None,
    "timeout": lambda request: float(request.headers.get("timeout", 30)),
    "retry_after": 7,
}


def held():
    permit = current_permit()
    return "held" if permit and permit.counted else "free"


def wait(until):
    open(f"{until}.began", "w").close()
    while not exists(until):
        time.sleep(0.01)
    return held()


def chunks(until):
    while not exists(until):
        yield "."
        time.sleep(0.01)
    yield held()


async def async_chunks(until):
    while not exists(until):  # noqa: ASYNC240
        yield "."
        await asyncio.sleep(0.01)
    yield held()


def fastapi_app():
    from typing import Annotated

    from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request, WebSocket
    from fastapi.responses import PlainTextResponse, StreamingResponse

    from bulkheads import Permit
    from bulkheads.integrations.fastapi import limit

    def own(request, error):
        return HTTPException(429, error.reason) if "own" in request.headers else None

    app = FastAPI(default_response_class=PlainTextResponse)
    limited = Depends(limit("routes", on_refused=own, **OPTIONS))
    router = APIRouter(dependencies=[limited])
    app.get("/healthz")(held)
    app.get("/threads")(lambda: str(threading.active_count()))
    router.get("/plain/slow/{number}")(wait)

    @router.get("/async/slow/{number}")
    async def slow(until: str):
        return await asyncio.to_thread(wait, until)

    @router.get("/{style}/stream")
    async def stream(style: str, until: str):
        return StreamingResponse(chunks(until) if style == "plain" else async_chunks(until))

    @router.post("/{style}/stream")
    async def stream_after_body(style: str, until: str, body: Annotated[bytes, Body()]):
        return await stream(style, until)

    @router.post("/{style}/digest")
    async def digest(request: Request):
        return hashlib.sha256(await request.body()).hexdigest()

    @router.get("/{style}/fail")
    async def fail():
        raise KeyError

    @router.get("/{style}/")
    async def index(permit: Annotated[Permit, limited]):
        assert permit is current_permit()
        return held()

    @router.websocket("/socket")
    async def echo(socket: WebSocket):
        await socket.accept()
        async for text in socket.iter_text():
            await socket.send_text(f"{text} {held()}")

    def with_block(until):
        with routes.permit():
            yield from chunks(until)

    @app.get("/generator")
    async def generator(until: str, taken_by: str):
        gc.disable()  # As in a quiet process, nothing else prompts a collection.
        return StreamingResponse(routes.guard(chunks)(until) if taken_by == "guard" else with_block(until))

    app.include_router(router, prefix="/limited")
    return app


def replacing_middleware(get_response):
    """A plain one, so under ASGI Django runs it, and all inside it, by way of a thread."""
    from django.http import HttpResponse

    def middleware(request):
        response = get_response(request)
        return HttpResponse("replaced") if "replace" in request.GET else response

    return middleware


def django_urls():
    from asgiref.sync import sync_to_async
    from django.http import FileResponse, HttpResponse, StreamingHttpResponse
    from django.template import engines
    from django.template.response import SimpleTemplateResponse
    from django.urls import path
    from django.utils.decorators import method_decorator
    from django.views import View

    from bulkheads.integrations.django import limit

    def own(request, error):
        return HttpResponse(error.reason.value, status=429) if "own" in request.headers else None

    limited = limit("routes", on_refused=own, **OPTIONS)

    def index(request):
        return HttpResponse(held())

    def slow(request, number):
        return HttpResponse(wait(request.GET["until"]))

    def stream(request):
        # Django streams only an iterator of its server's kind.
        return StreamingHttpResponse(
            (async_chunks if hasattr(request, "scope") else chunks)(request.GET["until"])
        )

    def digest(request):
        return HttpResponse(hashlib.sha256(request.body).hexdigest())

    def fail(request):
        raise KeyError

    def file(request):
        return FileResponse(open(request.GET["path"], "rb"))

    def template(request):
        context = {"wait": lambda: wait(request.GET["until"])}
        return SimpleTemplateResponse(engines["django"].from_string("{{ wait }}"), context)

    def as_async(view):
        async def async_view(request, **arguments):
            return await sync_to_async(view)(request, **arguments)

        return async_view

    def classes(style, method):
        def view_class(**members):
            return type("Index", (View,), {"get": method, **members})

        return [
            path(f"limited/{style}/{name}", view)
            for name, view in {
                "as_view": limited(view_class().as_view()),
                "class": limited(view_class()).as_view(),
                "method": view_class(get=limited(method)).as_view(),
                "method_decorator": view_class(get=method_decorator(limited)(method)).as_view(),
                "dispatch": method_decorator(limited, name="dispatch")(view_class()).as_view(),
            }.items()
        ]

    async def async_get(self, request):
        await asyncio.sleep(0)
        return index(request)

    views = {
        "": index,
        "slow/<int:number>": slow,
        **{view.__name__: view for view in (stream, digest, fail, file, template)},
    }
    return [
        path("healthz", index),
        *(path(f"limited/plain/{route}", limited(view)) for route, view in views.items()),
        *(path(f"limited/async/{route}", limited(as_async(view))) for route, view in views.items()),
        *classes("plain", lambda self, request: index(request)),
        *classes("async", async_get),
    ]


def set_django_up():
    import django
    from django.conf import settings

    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        MIDDLEWARE=[f"{__name__}.replacing_middleware"] if os.environ.get("WITH_MIDDLEWARE") else [],
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
        DATA_UPLOAD_MAX_MEMORY_SIZE=None,
        LOGGING={
            "version": 1,
            "formatters": {"plain": {"format": "%(levelname)s %(message)s"}},
            "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
            "root": {"handlers": ["console"]},
            "disable_existing_loggers": False,
        },
    )
    django.setup()
    globals()["urlpatterns"] = django_urls()


def django_asgi():
    from django.core.handlers.asgi import ASGIHandler

    set_django_up()
    return ASGIHandler()


def django_wsgi():
    from django.core.handlers.wsgi import WSGIHandler

    set_django_up()
    return WSGIHandler()
