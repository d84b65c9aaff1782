"""The dependency and the decorator as users' own tests call them: with no server."""

import asyncio

import pytest
from django.conf import settings
from django.http import HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, Client, RequestFactory
from django.urls import path
from fastapi import Depends, FastAPI

from bulkheads import LocalBulkhead
from bulkheads.integrations import django, fastapi

bulkhead = LocalBulkhead(1)


@django.limit(bulkhead)
def index(request):
    return HttpResponse(str(bulkhead.status().in_use))


@django.limit(bulkhead)
def stream(request):
    return StreamingHttpResponse(str(bulkhead.status().in_use) for _ in range(2))


urlpatterns = [path("", index), path("stream", stream)]


@pytest.fixture(autouse=True)
def django_settings():
    if not settings.configured:
        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])


def test_djangos_test_clients_end_each_permit():
    responses = [Client().get("/"), asyncio.run(AsyncClient().get("/")), Client().get("/stream")]
    assert [response.getvalue() for response in responses] == [b"1", b"1", b"11"]
    assert bulkhead.status().in_use == 0


def test_a_view_that_is_called_directly_holds_only_until_its_response_is_complete():
    request = RequestFactory().get("/")
    assert (index(request).content, bulkhead.status().in_use) == (b"1", 0)
    response = stream(request)
    assert bulkhead.status().in_use == 1
    response.close()
    assert bulkhead.status().in_use == 0


def test_the_decorator_refuses_what_is_not_a_view():
    with pytest.raises(TypeError, match="limit goes on a view"):
        django.limit(bulkhead)(dict)
    with pytest.raises(TypeError, match="for other functions use guard"):
        django.limit(bulkhead)(len)("text")


@pytest.mark.parametrize("limit", [django.limit, fastapi.limit])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"bulkhead": index}, "bulkhead must be"),
        ({"weight": 0}, "weight must be"),
        ({"key": lambda request, tenant: tenant}, "the function for key"),
        ({"retry_after": -1}, "retry_after"),
        ({"on_refused": 429}, "on_refused"),
        ({"on_refused": asyncio.sleep}, "on_refused must be a plain function"),
    ],
)
def test_bad_settings_are_refused_at_start_up(limit, arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        limit(**{"bulkhead": bulkhead, **arguments})


def test_the_dependency_adds_nothing_to_the_schema():
    app = FastAPI()
    app.get("/", dependencies=[Depends(fastapi.limit(bulkhead))])(lambda: None)
    assert app.openapi()["paths"]["/"]["get"].keys().isdisjoint({"parameters", "requestBody"})
