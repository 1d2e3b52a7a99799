"""Fixtures for testing provider adapters directly, against a scripted server or with replayed bytes."""

import json
from contextlib import asynccontextmanager

import httpx2
import pytest

from desktop.agent.history import History
from desktop.agent.messages import PromptConfig, ToolSpec, UserMessage
from desktop.agent.providers.anthropic import Anthropic
from desktop.agent.providers.chat import ChatCompletions
from desktop.agent.providers.middleware import retry
from desktop.agent.providers.responses import Responses
from desktop.agent.providers.wire import Endpoint

ADAPTER_CLASSES = {"anthropic": Anthropic, "responses": Responses, "chat": ChatCompletions}
MODEL_IDS = {"anthropic": "claude-sonnet-5-6", "responses": "gpt-6.2-sol", "chat": "test-model"}
PROMPT_CONFIG = PromptConfig("Be brief.", (ToolSpec("look", "Look.", {"type": "object", "properties": {}}),))


@pytest.fixture
def no_waits(monkeypatch):
    """Set every retry delay to zero."""
    monkeypatch.setattr(retry, "RETRY_DELAYS_SECONDS", (0,) * len(retry.RETRY_DELAYS_SECONDS))


def build_greeting_history(events=None):
    return History([PROMPT_CONFIG, UserMessage("Hello")], (events if events is not None else []).append)


@asynccontextmanager
async def connect_adapter(format, url, model=None, **endpoint):
    base_url = url if format == "anthropic" else f"{url}/v1"
    adapter = ADAPTER_CLASSES[format](model or MODEL_IDS[format], Endpoint("work", base_url, **endpoint))
    try:
        yield adapter
    finally:
        await adapter.close()


class StreamReplayer:
    """Wraps an adapter whose HTTP transport returns the chunks passed to `replay_chunks`."""

    def __init__(self, format):
        self.adapter = ADAPTER_CLASSES[format](MODEL_IDS[format], Endpoint("work", "http://127.0.0.1:9"))
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle_request))
        self.adapter.client = self.adapter.create_client(
            api_key="none", base_url="http://127.0.0.1:9", http_client=client
        )

    async def replay_chunks(self, chunks):
        self.chunks = chunks
        self.events = []
        return await self.adapter.reply(build_greeting_history(self.events))

    def _handle_request(self, request):
        async def iter_chunks():
            for chunk in self.chunks:
                yield chunk

        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter_chunks())


def split_randomly(data, random, longest):
    chunks = []
    start = 0
    while start < len(data):
        end = start + random.randint(1, longest)
        chunks.append(data[start:end])
        start = end
    return chunks


def encode_sse_events(*events):
    """Encode `events` as server-sent events. Strings are not JSON-encoded."""
    frames = []
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
        frames.append(f"{name}data: {data}\n\n".encode())
    return frames


def build_anthropic_stream(blocks, stop="end_turn", usage=None, **delta):
    """Build an Anthropic Messages stream that sends each of `blocks` complete, with no deltas."""
    events = [{"type": "message_start", "message": {"usage": usage or {"input_tokens": 10}}}]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop} | delta})
    return encode_sse_events(*events, {"type": "message_stop"})


def get_cache_prefix_parts(seen):
    """Return the parts of the RecordedRequest `seen` in the order that prompt caching matches them."""
    body = seen.body
    prefix = [body.get(name) for name in ("tools", "system", "instructions")]
    if seen.format == "anthropic":
        return [*prefix, *((message["role"], block) for message in body["messages"] for block in message["content"])]
    return [*prefix, *body.get("input", body.get("messages"))]
