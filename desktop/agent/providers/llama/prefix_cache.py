"""Saves the built-in server's state after the fixed part of the prompt, so that no new chat processes it again."""

import asyncio
import hashlib
import json
from contextlib import aclosing, suppress
from itertools import takewhile

import httpx2

from desktop.agent.events import EventCallback, ProgressUpdated
from desktop.agent.messages import JsonObject
from desktop.agent.providers.encoding.event_stream import read_events
from desktop.agent.providers.wire import Wire

REQUEST_TIMEOUT_SECONDS = 600  # a request waits while the model loads or its slot is busy


def report_prompt_progress(event: JsonObject, emit: EventCallback) -> None:
    """Emit the status for `event` if it is one of llama.cpp's progress events."""
    if progress := event.get("prompt_progress"):
        total_count = progress["total"] - progress["cache"]
        processed_count = progress["processed"] - progress["cache"]
        is_complete = processed_count >= total_count
        emit(ProgressUpdated(status="" if is_complete else f"Reading… {100 * processed_count // total_count}%"))


class PrefixCache:
    """Loads prompt prefixes into slot 0 of the server of `wire`. After a failure, the request processes the prefix."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._root_url = wire.endpoint.base_url.removesuffix("/v1")
        self._lock = asyncio.Lock()

    async def load_prefix(self, body: JsonObject, emit: EventCallback) -> None:
        """Restore the state for the system prompt and tools of the request `body`, or compute and save it."""
        # The tokens that two different chats share are the prefix, whatever the chat template is.
        token_pairs = zip(await self._tokenize_chat(body, "A"), await self._tokenize_chat(body, "["), strict=False)
        tokens = [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], token_pairs)]
        if not tokens:
            return
        state_file = {"filename": f"{hashlib.sha256(json.dumps(tokens).encode()).hexdigest()[:32]}.bin"}
        if self._lock.locked():
            emit(ProgressUpdated(status="Reading the instructions…"))
        async with self._lock:
            if (await self._post("/slots/0?action=restore", state_file)).get("n_restored"):
                return
            with suppress(self._wire.sdk.APIError, httpx2.HTTPError):
                await self._process_tokens(tokens, emit)
                await self._post("/slots/0?action=save", state_file)

    async def _tokenize_chat(self, body: JsonObject, user_text: str) -> list[int]:
        messages = [*body["messages"], {"role": "user", "content": user_text}]
        prompt = (await self._post("/apply-template", body | {"messages": messages})).get("prompt", "")
        return list((await self._post("/tokenize", {"content": prompt, "add_special": True})).get("tokens", ()))

    async def _process_tokens(self, tokens: list[int], emit: EventCallback) -> None:
        def handle_event(event: JsonObject) -> bool:
            report_prompt_progress(event, emit)
            return False

        body = {"prompt": tokens, "n_predict": 0, "id_slot": 0, "stream": True, "return_progress": True}
        url = f"{self._root_url}/completion"
        async with aclosing(
            await self._wire.client.post(url, body=body, cast_to=httpx2.Response, stream=True)
        ) as reply:
            await read_events(reply, handle_event)

    async def _post(self, path: str, body: JsonObject) -> JsonObject:
        return await self._wire.probe_url(self._root_url + path, body, REQUEST_TIMEOUT_SECONDS)
