"""FastAPI and Django applications whose handlers echo the body, each bare and under `/limited`."""

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
from fastapi import Depends, FastAPI, Request, Response

from bulkheads.integrations import django, fastapi


async def echo(request: Request):
    return Response(await request.body())


fastapi_app = FastAPI()
fastapi_app.get("/healthz")(echo)
fastapi_app.post("/async")(echo)
fastapi_app.post("/limited/async", dependencies=[Depends(fastapi.limit("web"))])(echo)


def plain_view(request):
    return HttpResponse(request.body, headers={"Content-Length": len(request.body)})


async def async_view(request):
    return plain_view(request)


urlpatterns = [
    path("healthz", plain_view),
    path("plain", plain_view),
    path("async", async_view),
    path("limited/plain", django.limit("web")(plain_view)),
    path("limited/async", django.limit("web")(async_view)),
]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
django_asgi, django_wsgi = get_asgi_application(), get_wsgi_application()
