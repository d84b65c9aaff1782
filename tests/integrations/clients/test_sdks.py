"""The openai and anthropic packages against a mock, with their own retries on."""

import importlib
import json
import time
from contextlib import ExitStack

import pytest

from bulkheads import BulkheadRejectedError, Reason
from bulkheads.spec import Rate
from tests.integrations.clients.callers import InLoop
from tests.support.background import in_background
from tests.support.waiting import wait_until

JSON, EVENTS = ["Content-Type: application/json"], ["Content-Type: text/event-stream"]
QUESTION = {"model": "mock", "max_tokens": 10, "messages": [{"role": "user", "content": "Hello"}]}


def event(name, **data):
    return f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n".encode()


class OpenAI:
    package, client_name = "openai", "OpenAI"
    reply = json.dumps({"choices": [{"message": {"content": "Hi"}}], "usage": {"total_tokens": 900}}).encode()
    first_event, last_event = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n', b"data: [DONE]\n\n"

    @staticmethod
    def endpoint(client):
        return client.chat.completions

    @staticmethod
    def tokens(reply):
        return reply.usage.total_tokens


class Anthropic:
    package, client_name = "anthropic", "Anthropic"
    reply = json.dumps(
        {"content": [{"type": "text", "text": "Hi"}], "usage": {"output_tokens": 900}}
    ).encode()
    first_event = event("content_block_delta", index=0, delta={"type": "text_delta", "text": "Hi"})
    last_event = event("message_stop")

    @staticmethod
    def endpoint(client):
        return client.messages

    @staticmethod
    def tokens(reply):
        return reply.usage.output_tokens


class Sdk(InLoop):
    """`run` calls a function of either kind of client, and returns its result."""

    def __init__(self, api, is_async, url):
        self.api, self.is_async, self._url = api, is_async, url
        # Imported here, because they take seconds, and every worker collects this file.
        self.package = importlib.import_module(api.package)
        self.adapter = importlib.import_module("bulkheads.integrations.httpx2")

    def connect(self, bulkhead, **options):
        kind = "Async" if self.is_async else ""
        transport = getattr(self.adapter, f"{kind}BulkheadTransport")(bulkhead, **options)
        http_client = getattr(self.package, f"Default{kind}HttpxClient")(transport=transport)
        make = getattr(self.package, kind + self.api.client_name)
        self.client = make(base_url=self._url, api_key="mock", http_client=http_client)
        self.endpoint = self.api.endpoint(self.client)

    def run(self, function, *args, **kwargs):
        return super().run(function, *args, **kwargs) if self.is_async else function(*args, **kwargs)

    def ask(self, **options):
        return self.run(self.endpoint.create, **QUESTION, **options)

    def next_event(self, stream):
        return self.run(anext if self.is_async else next, stream, None)


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture(params=[OpenAI, pytest.param(Anthropic, marks=pytest.mark.long)])
def sdk(request, is_async, upstream):
    sdk = Sdk(request.param, is_async, upstream.url)
    with ExitStack() as cleanup:
        if is_async:
            sdk.start_loop()
            cleanup.callback(sdk.stop_loop)
        yield sdk
        sdk.run(sdk.client.close)


def open_stream(sdk, upstream):
    upstream.handler = lambda arrival: (arrival.body(), arrival.begin_stream(sdk.api.first_event, EVENTS))
    stream = sdk.ask(stream=True)
    assert "Hi" in sdk.next_event(stream).to_json()
    return stream


def test_a_stream_holds_its_permit_to_its_last_event(sdk, upstream, pools):
    sdk.connect(pools.create("llm", 1))
    stream = open_stream(sdk, upstream)
    assert pools.use("llm") == (1, 0)
    upstream.arrivals[0].stream(sdk.api.last_event)
    upstream.arrivals[0].end_stream()
    while sdk.next_event(stream):
        pass
    wait_until(lambda: pools.use("llm") == (0, 0))


def test_a_stream_that_is_left_half_read_gives_its_permit_back(sdk, upstream, pools):
    sdk.connect(pools.create("llm", 1))
    open_stream(sdk, upstream)
    wait_until(lambda: pools.use("llm") == (0, 0), 60)
    upstream.arrivals[0].wait_for_hang_up()


@pytest.mark.parametrize("stream", [False, True])
def test_each_retry_takes_a_permit_and_waits_out_the_pause_with_everybody(sdk, upstream, pools, stream):
    bulkhead = pools.create("llm", 1, 10)
    sdk.connect(bulkhead)
    call = in_background(lambda: sdk.ask(stream=stream))
    first = upstream.next()
    first.body()
    (first_claim,) = pools.claims("llm")
    bystander = in_background(lambda: (bulkhead.acquire().release(), time.monotonic())[1])
    wait_until(lambda: pools.use("llm") == (1, 1))

    refused_at = time.monotonic()
    first.answer(429, b"{}", [*JSON, "Retry-After-Ms: 300"])
    second = upstream.next()
    second.body()
    assert [claim.id for claim in pools.claims("llm")] not in ([], [first_claim.id])
    assert bystander.result(30) - refused_at >= 0.29

    second.answer(200, *((sdk.api.first_event, EVENTS) if stream else (sdk.api.reply, JSON)))
    reply = call.result(30)
    assert "Hi" in (sdk.next_event(reply) if stream else reply).to_json(warnings=False)


def test_usage_settles_the_cost_and_a_refusal_looks_as_the_docs_say(sdk, upstream, pools):
    bulkhead = pools.create("llm", 1, rates=(Rate("tokens", limit=1000, per=3600, burst=100),))
    sdk.connect(bulkhead, cost=lambda request: {"tokens": json.loads(request.content)["max_tokens"]})
    upstream.answer_all(200, sdk.api.reply, JSON)

    raw = sdk.run(sdk.endpoint.with_raw_response.create, **QUESTION)
    sdk.adapter.permit_of(raw.http_response).settle({"tokens": sdk.api.tokens(sdk.run(raw.parse))})

    if sdk.api is OpenAI:
        with pytest.raises(BulkheadRejectedError) as caught:
            sdk.ask()
        refusal = caught.value
    else:
        with pytest.raises(sdk.package.APIConnectionError) as caught:
            sdk.ask()
        refusal = caught.value.__cause__
    assert (refusal.reason, len(upstream.arrivals)) == (Reason.RATE, 1)
