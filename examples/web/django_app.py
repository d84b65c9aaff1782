"""Limits reports across all pods, and for each tenant.

gunicorn --chdir examples/web --preload --workers 2 --threads 8 django_app:app
"""

import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path

from bulkheads.integrations.django import limit


def health(request):
    return HttpResponse("ok")


@limit("reports", key=lambda request: request.headers.get("X-Tenant", "anonymous"), timeout=5)
def report(request):
    def rows():
        for number in range(5):
            time.sleep(0.1)
            yield f"row {number}\n"

    return StreamingHttpResponse(rows(), content_type="text/plain")


urlpatterns = [path("healthz", health), path("report", report)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
app = get_wsgi_application()
