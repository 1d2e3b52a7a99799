"""The base class of the wire formats: the HTTP client, the streamed request, and error translation."""

import asyncio
import json
import math
import re
import time
from abc import ABC, abstractmethod
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, ClassVar, Protocol
from weakref import WeakKeyDictionary

import httpx2

from desktop.agent.context.request import ModelRequest
from desktop.agent.events import Event, EventCallback, RetryStarted, TextDelta, ThinkingDelta
from desktop.agent.history import History
from desktop.agent.messages import JsonObject, PromptConfig, Reply, TokenUsage, UsageRecord, UserMessage
from desktop.agent.model_info import ModelFacts, ModelInfo, ModelRef
from desktop.agent.providers.encoding.encoder import RequestEncoder
from desktop.agent.providers.encoding.event_stream import read_events
from desktop.agent.providers.encoding.images import remove_images, remove_oldest_images
from desktop.agent.providers.encoding.usage import estimate_partial_usage
from desktop.agent.providers.errors import (
    ErrorCause,
    ProviderError,
    StreamError,
    build_provider_error,
    classify_error,
    find_retry_delay,
)
from desktop.agent.providers.reply_checks import find_text_call, has_forged_app_text, separate_leading_reasoning
from desktop.agent.step_config import StepConfig
from desktop.common.http import create_async_client, describe_connection_error, is_loopback_url

# By SDK module name.
DEFAULT_BASE_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
MAX_NESTING_DEPTH = 64  # the maximum depth of a call's arguments
# The exceptions that a stream parser can raise on a malformed event.
_MALFORMED_EVENT_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_IMAGE_BLOCK_PATTERN = re.compile(rb'"type":"(input_image|image_url|image)"')
_IMAGE_ERROR_PATTERN = re.compile(r"\b(images?|image_url|multi-?modal)\b|content\W* must be a string", re.I)
_NON_CHAT_MODEL_PATTERN = re.compile(
    r"embed|rerank|whisper|transcribe|moderation|dall-e|prompt-guard|llama-guard|realtime|native-audio"
    r"|(?<![a-z])(tts|imagen|veo|sora|orpheus|aqa|gpt-image|gpt-audio|davinci|babbage)(?![a-z])",
    re.I,
)


@dataclass(frozen=True)
class Endpoint:
    """The address, credentials and request options of one provider."""

    name: str = "provider"
    base_url: str = ""
    key: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict)
    params: JsonObject = field(default_factory=dict)  # added to every request
    timeout: float = 0  # the read timeout in seconds; 0 selects the default
    label: str = ""  # the provider's name in messages to the user

    @property
    def is_local(self) -> bool:
        return is_loopback_url(self.base_url)


class StreamParser(Protocol):
    """Builds one reply from its events."""

    @property
    def has_tool_call(self) -> bool:
        """Whether a call has begun to arrive."""

    def get_usage(self) -> TokenUsage:
        """Return the usage that the server has reported so far."""

    def get_argument_text(self) -> str:
        """Return the JSON text of the call arguments received so far."""

    def feed_event(self, event: JsonObject) -> bool:
        """Process `event`, and return whether it ends the stream."""

    def build_reply(self, is_complete: bool) -> Reply | None:
        """Return the reply, or None if the stream ended early. `is_complete` is true if its last event arrived."""


class _BrokenStreamError(Exception):
    """The server accepted the request, and then `reason` ended its stream."""

    def __init__(self, reason: Exception) -> None:
        super().__init__(reason)
        self.reason = reason


class Wire(ABC):
    """A `Provider` for one model at one `Endpoint`. Each subclass implements one API's wire format."""

    sdk: ClassVar[Any]  # the SDK's module
    request_path: ClassVar[str]
    messages_field: ClassVar[str] = "messages"  # the body field that holds the conversation
    # Maps each optional body field to a pattern for the error that rejects it.
    optional_fields: ClassVar[dict[str, str]] = {}

    def __init__(self, model: str, endpoint: Endpoint) -> None:
        self.model = model
        self.endpoint = endpoint
        self.ref = ModelRef(endpoint.name, model)
        self.name = str(self.ref)
        self.facts = ModelFacts()
        self._display_name = str(ModelRef(endpoint.label or endpoint.name, model))
        self._rejected_fields: set[str] = set()
        self._encoders: WeakKeyDictionary[History, tuple[ModelInfo, RequestEncoder]] = WeakKeyDictionary()
        # An explicit key and URL keep the SDK from reading them from environment variables.
        self.client = self.create_client(
            api_key=endpoint.key or "none",
            base_url=endpoint.base_url or DEFAULT_BASE_URLS.get(self.sdk.__name__),
            default_headers=endpoint.headers,
            max_retries=0,  # Sayso retries itself, so that the user can see and stop each retry
            timeout=httpx2.Timeout(endpoint.timeout or (600 if endpoint.is_local else 300), connect=10),
            http_client=create_async_client(
                endpoint.base_url or DEFAULT_BASE_URLS[self.sdk.__name__],
                follow_redirects=False,  # a redirect could send the key to another host
                limits=httpx2.Limits(max_connections=100, keepalive_expiry=60),
            ),
        )
        _discard_environment_settings(self.client, endpoint)

    @property
    def model_info(self) -> ModelInfo:
        return self.facts.get_info()

    def get_model_info(self, history: History) -> ModelInfo:
        """Return the facts that a request for `history` uses: its step config's, or the latest if it has none."""
        return history.config.model_info if history.config else self.facts.get_info(history.chat_id)

    @abstractmethod
    def create_client(self, **options: Any) -> Any:
        """Create the SDK's async client with `options`."""

    @abstractmethod
    def build_body(self, request: ModelRequest) -> JsonObject: ...

    @abstractmethod
    def create_stream_parser(self, request: ModelRequest, emit: EventCallback) -> StreamParser: ...

    @abstractmethod
    async def list_models(self) -> list[str]:
        """Return the available model ids. The request needs a valid key, so it also tests the key."""

    async def fetch_model_info(self, load_model: bool = False) -> ModelInfo:
        """Query the server for the model's capabilities, loading the model first if `load_model` is true."""
        return ModelInfo()

    async def prepare_prefix(self, prompt: PromptConfig, emit: EventCallback) -> None:  # noqa: B027
        """Have the server process `prompt` ahead of a request. Only the built-in server does."""

    async def reply(self, history: History) -> Reply:
        """Stream the next reply through `history.emit` and return it, or raise `ProviderError`."""
        received_chunks: list[str] = []

        def emit(event: Event) -> None:
            if isinstance(event, TextDelta | ThinkingDelta):
                if not isinstance(event.text, str):
                    raise TypeError(f"A delta's text must be str, not {type(event.text).__name__}")
                received_chunks.append(event.text)
            history.emit(event)

        request, content = self.encode_request(history)
        parser = self.create_stream_parser(request, emit)
        try:
            response = await self.client.post(self.request_path, content=content, cast_to=httpx2.Response, stream=True)
            async with aclosing(response):
                reply = await self._read_reply(response, parser)
        except asyncio.CancelledError:
            self._record_partial_usage(history, parser, received_chunks)
            raise
        except self.sdk.APIError as error:
            if isinstance(error.__cause__, httpx2.ReadTimeout):  # the server has the request and may be working on it
                self._record_partial_usage(history, parser, received_chunks)
            raise self.translate_error(error, request_body=content) from None
        except _BrokenStreamError as error:
            provider_error = self.translate_error(error.reason, is_stream_open=True, request_body=content)
            provider_error.has_partial_reply = bool(received_chunks) or parser.has_tool_call
            # An error event that precedes all output and usage is a rejection, which costs nothing.
            if (
                provider_error.has_partial_reply
                or not isinstance(error.reason, StreamError)
                or _get_usage(parser) != TokenUsage()
            ):
                self._record_partial_usage(history, parser, received_chunks)
            raise provider_error from None
        reply = self._check_reply(history, request, reply)
        return replace(
            reply, model=self.name, wire_format=self.request_path, context_window=request.model_info.context_window or 0
        )

    def _check_reply(self, history: History, request: ModelRequest, reply: Reply) -> Reply:
        """Return `reply` without stray reasoning in its text. Raise ProviderError if it must not be shown."""
        if (separated_reply := separate_leading_reasoning(reply)) is not reply:
            reply = separated_reply
            history.emit(RetryStarted("That was the model's reasoning."))  # voids the text that was streamed
            history.emit(TextDelta(reply.text))
        specs = request.prompt_config.tools
        if not specs:
            return reply
        cause: ErrorCause | None = None
        if has_forged_app_text(reply.text):
            cause = "forged_text"
        elif reply.stop_reason == "done" and not reply.calls:
            if isinstance(history.config, StepConfig):  # a tool that is not in the prompt can be called too
                specs += tuple(tool.spec for tool in history.config.tools.values() if tool.name in reply.text)
            if find_text_call(reply.text, specs, (history.find_last(UserMessage) or UserMessage("")).text):
                cause = "text_call"
        if not cause:
            return reply
        history.add(UsageRecord(self.name, reply.usage))
        history.emit(RetryStarted("The model's reply could not be used."))
        raise build_provider_error(cause, self._display_name)

    async def _read_reply(self, response: httpx2.Response, parser: StreamParser) -> Reply:
        try:
            reply = parser.build_reply(await read_events(response, parser.feed_event))
            if reply is None or not all(
                isinstance(call.id, str) and isinstance(call.name, str) for call in reply.calls
            ):
                raise ValueError("The stream ended early, or a call's id or name is not a string")
        except (StreamError, self.sdk.APIError, httpx2.HTTPError, OSError, *_MALFORMED_EVENT_ERRORS) as error:
            raise _BrokenStreamError(error) from None
        return reply

    def _record_partial_usage(self, history: History, parser: StreamParser, received_chunks: list[str]) -> None:
        """Add the cost of an incomplete reply to `history`: the provider charges for it too."""
        text = "".join(received_chunks)
        with suppress(*_MALFORMED_EVENT_ERRORS):
            text += parser.get_argument_text()
        history.add(UsageRecord(self.name, estimate_partial_usage(_get_usage(parser), history.messages, text)))

    def encode_request(self, history: History) -> tuple[ModelRequest, bytes]:
        """Return the request's last part and its whole JSON body. Given a dict, the SDKs re-encode every message."""
        info = self.get_model_info(history)
        cached_info, encoder = self._encoders.get(history.source, (None, None))
        messages = history.messages
        if info.max_images:
            messages = remove_oldest_images(messages, info.max_images)
        # With a limit on images, a new image changes earlier messages, so their cached encoding is stale.
        if encoder is None or cached_info != info or info.max_images:
            encoder = RequestEncoder(self.name, self.request_path, self.messages_field)
            self._encoders[history.source] = (info, encoder)
        request, content = encoder.encode_request(messages, partial(self._build_body_with_params, info))
        return replace(request, model_info=info), content

    def _build_body_with_params(self, info: ModelInfo, request: ModelRequest) -> JsonObject:
        request = replace(request, model_info=info)
        body = self.build_body(request if info.supports_images else remove_images(request))
        if info.requires_tool_call and "tools" in body and "tool_choice" in self.optional_fields:
            body["tool_choice"] = "required"
        for name in self._rejected_fields:
            body.pop(name, None)
        for name, value in self.endpoint.params.items():
            default_value = body.get(name)
            # Merging lets the user set `reasoning.effort` and keep `reasoning.summary`. A value with a `type` replaces
            # the default, because each type has different fields.
            should_merge = isinstance(default_value, dict) and isinstance(value, dict) and "type" not in value
            body[name] = default_value | value if should_merge else value
        return body

    def translate_error(
        self, error: Exception, is_stream_open: bool = False, request_body: bytes = b""
    ) -> ProviderError:
        """Convert an SDK or stream `error` to a `ProviderError`, and record any optional field that it rejects."""
        if isinstance(error, self.sdk.APIStatusError):
            cause, server_message = classify_error(error.body, error.status_code)
            retry_after_seconds = _parse_retry_after(error.response.headers.get("retry-after", ""))
            retry_after_seconds = retry_after_seconds or find_retry_delay(error.body)
            if error.status_code == 413 and cause == "too_long" and len(_IMAGE_BLOCK_PATTERN.findall(request_body)) > 1:
                cause = "image_limit"  # the request's size in bytes is mostly images
            for name, pattern in self.optional_fields.items():
                if cause == "other" and name not in self._rejected_fields and re.search(pattern, str(error.body)):
                    cause = "option"
                    self._rejected_fields.add(name)
        elif isinstance(error, StreamError):
            cause, server_message = classify_error(error.args[0])
            retry_after_seconds = find_retry_delay(error.args[0])
        elif description := describe_connection_error(error):
            return ProviderError(
                f"Sayso could not reach {self.endpoint.label or self.endpoint.name}. {description}", "address"
            )
        else:
            return build_provider_error("broken" if is_stream_open else "network", self._display_name)
        # A rejected image stays in the history, so it would fail every later request of the chat too.
        if (
            cause == "other"
            and _IMAGE_ERROR_PATTERN.search(server_message)
            and _IMAGE_BLOCK_PATTERN.search(request_body)
        ):
            cause = "no_images"
        if cause == "image_limit" and (image_count := len(_IMAGE_BLOCK_PATTERN.findall(request_body))) < 2:
            cause = "no_images" if image_count else "other"
        if self.endpoint.key:
            server_message = server_message.replace(self.endpoint.key, "[key]")
        return build_provider_error(cause, self._display_name, server_message, retry_after_seconds=retry_after_seconds)

    async def get_json(self, url: str) -> Any:
        """Return the JSON at `url`, or None if the URL is not found or the response is not JSON."""
        try:
            return await self.client.get(url, cast_to=object, options={"timeout": 15})
        except self.sdk.APIError as error:
            if (provider_error := self.translate_error(error)).cause not in ("model", "address"):
                raise provider_error from None
        except ValueError:
            pass
        return None

    async def fetch_model_entries(self, url: str) -> list[JsonObject]:
        response_body = await self.get_json(url)
        if isinstance(response_body, dict) and "data" in response_body:
            response_body = response_body["data"] or []  # null, from an Ollama with no models
        if not isinstance(response_body, list):
            raise ProviderError(f"{self.endpoint.name} gave no list of models: check its address.", remedy="settings")
        entries = (model for model in response_body if isinstance(model, dict) and isinstance(model.get("id"), str))
        return list(filter(_is_chat_model, entries))

    async def probe_url(self, url: str, body: JsonObject | None = None, timeout_seconds: float = 3) -> JsonObject:
        """Request a `url` that only some servers provide, by POST if `body` is given. Return {} on any failure."""
        with suppress(self.sdk.APIError, ValueError):
            options = {"timeout": timeout_seconds}
            if body:
                response_body = await self.client.post(url, body=body, cast_to=object, options=options)
            else:
                response_body = await self.client.get(url, cast_to=object, options=options)
            if isinstance(response_body, dict):
                return response_body
        return {}

    async def close(self) -> None:
        await self.client.close()


def _is_chat_model(entry: JsonObject) -> bool:
    capabilities = entry.get("capabilities")
    if isinstance(capabilities, dict) and "completion_chat" in capabilities:  # Mistral
        return bool(capabilities["completion_chat"])
    return not _NON_CHAT_MODEL_PATTERN.search(entry["id"])


def _get_usage(parser: StreamParser) -> TokenUsage:
    with suppress(*_MALFORMED_EVENT_ERRORS):
        return parser.get_usage()
    return TokenUsage()


def _discard_environment_settings(client: Any, endpoint: Endpoint) -> None:
    """Remove what `client` read from OPENAI_* and ANTHROPIC_* variables, which it would send to any server."""
    client.organization = client.project = client.admin_api_key = None
    # WORKAROUND: both SDKs merge *_CUSTOM_HEADERS into this private attribute, and no option disables that.
    client._custom_headers = dict(endpoint.headers)


def parse_arguments(text: str) -> JsonObject | None:
    """Parse a call's arguments, or return None. Invalid JSON is never repaired, so a truncated call cannot run."""
    try:
        arguments = json.loads(text, parse_constant=int) if text.strip() else None
    except ValueError, RecursionError:
        return None
    if arguments is None:
        return {}
    return arguments if isinstance(arguments, dict) and _is_serializable(arguments, MAX_NESTING_DEPTH) else None


def parse_usage(**counts: object) -> TokenUsage:
    """Build a `TokenUsage` from unvalidated `counts`, named after its fields. An invalid count becomes 0."""
    return TokenUsage(**{name: parse_token_count(count) or 0 for name, count in counts.items()})


def parse_token_count(value: object) -> int | None:
    """Return `value` as a token count, or None if it is not a plausible positive number."""
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else None


def _parse_retry_after(retry_after: str) -> float:
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError):
        return round(parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0


def _is_serializable(value: Any, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return not isinstance(value, float) or math.isfinite(value)
    return max_depth > 0 and all(
        _is_serializable(item, max_depth - 1) for item in (value.values() if isinstance(value, dict) else value)
    )
