"""Each HTTP client behind one blocking interface. `open` returns once the response's head has come."""

import asyncio
import importlib
import threading
from functools import partial


class Httpx:
    def __init__(self, name, bulkhead, **options):
        self.library = importlib.import_module(name)
        self.adapter = importlib.import_module(f"bulkheads.integrations.{name}")
        self.failure = self.library.TransportError
        self._client = self._make_client(bulkhead, options)

    def _make_client(self, bulkhead, options):
        # Loading the certificates would be most of a test's time.
        transport = self.adapter.BulkheadTransport(
            bulkhead, self.library.HTTPTransport(verify=False), **options
        )
        return self.library.Client(transport=transport, follow_redirects=True, timeout=30)

    def open(self, url, **headers):
        return self._client.send(self._client.build_request("GET", url, headers=headers), stream=True)

    def status(self, response):
        return response.status_code

    def read(self, response):
        return response.read()

    def pieces(self, response):
        """A function that returns the next piece, and keeps alive only what a real reader would."""
        return partial(next, response.iter_bytes())

    def close(self, response):
        response.close()

    def shut_down(self):
        self._client.close()


class InLoop:
    def start_loop(self):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, function, *args, **kwargs):
        async def call():
            result = function(*args, **kwargs)
            return await result if hasattr(result, "__await__") else result

        return asyncio.run_coroutine_threadsafe(call(), self.loop).result(60)

    def stop_loop(self):
        self.run(self.loop.shutdown_asyncgens)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


class AsyncHttpx(Httpx, InLoop):
    def _make_client(self, bulkhead, options):
        inner = self.library.AsyncHTTPTransport(verify=False)
        transport = self.adapter.AsyncBulkheadTransport(bulkhead, inner, **options)
        self.start_loop()
        return self.library.AsyncClient(transport=transport, follow_redirects=True, timeout=30)

    def open(self, url, **headers):
        return self.run(super().open, url, **headers)

    def read(self, response):
        return self.run(response.aread)

    def pieces(self, response):
        return partial(self.run, anext, response.aiter_bytes())

    def close(self, response):
        self.run(response.aclose)

    def shut_down(self):
        self.run(self._client.aclose)
        self.stop_loop()


class Requests(Httpx):
    def __init__(self, bulkhead, **options):
        import requests

        from bulkheads.integrations import requests as adapter

        self.adapter, self.failure, self._client = adapter, requests.RequestException, requests.Session()
        self._client.mount("http://", adapter.BulkheadAdapter(bulkhead, **options))

    def open(self, url, **headers):
        return self._client.get(url, headers=headers, stream=True, timeout=30)

    def read(self, response):
        return response.content

    def pieces(self, response):
        return partial(next, response.iter_content(None))


class Aiohttp(InLoop):
    def __init__(self, bulkhead, **options):
        import aiohttp

        from bulkheads.integrations import aiohttp as adapter

        self.adapter, self.failure = adapter, aiohttp.ClientError
        middlewares = [adapter.middleware(bulkhead, **options)]
        self.start_loop()
        self._client = self.run(aiohttp.ClientSession, middlewares=middlewares)

    def open(self, url, **headers):
        return self.run(self._client.get, url, headers=headers)

    def status(self, response):
        return response.status

    def read(self, response):
        return self.run(response.read)

    def pieces(self, response):
        return partial(self.run, anext, response.content.iter_any())

    def close(self, response):
        self.run(response.close)

    def shut_down(self):
        self.run(self._client.close)
        self.stop_loop()


CALLERS = {
    "httpx": partial(Httpx, "httpx"),
    "httpx, async": partial(AsyncHttpx, "httpx"),
    "httpx2": partial(Httpx, "httpx2"),
    "httpx2, async": partial(AsyncHttpx, "httpx2"),
    "requests": Requests,
    "aiohttp": Aiohttp,
}
