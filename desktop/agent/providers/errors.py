"""Classifies provider failures, and gives each a one-sentence message and a remedy for the user."""

import re
from typing import Any, Literal

from desktop.agent.model_info import ModelRef

ErrorCause = Literal[
    "key",
    "forbidden",
    "credit",
    "rate",
    "quota",
    "output_limit",
    "workspace",
    "network",
    "model",
    "address",
    "server",
    "broken",
    "too_long",
    "stale",
    "no_tools",
    "no_images",
    "image_limit",
    "text_call",
    "forged_text",
    "option",
    "other",
]
Remedy = Literal["retry", "key", "model", "settings"]

_MESSAGE_TEMPLATES: dict[ErrorCause, tuple[str, Remedy]] = {
    "key": ("{provider} did not accept the key: enter a valid one.", "key"),
    "forbidden": ("{provider} does not allow this request{detail}: check the key and what it may use.", "key"),
    "credit": (
        "Your {provider} account is out of credit or over its spending limit{detail}: top it up, or switch model.",
        "model",
    ),
    "rate": ("{provider} is limiting the rate of requests{detail}: wait a little, then try again.", "retry"),
    "quota": (
        "Your {provider} plan has no quota left for {model} today{detail}: choose another model, or upgrade the plan.",
        "model",
    ),
    "output_limit": (
        "Your {provider} plan or credit allows only shorter replies{detail}: choose another model.",
        "model",
    ),
    "workspace": (
        "This {provider} key needs a workspace: in Settings, add the extra header `anthropic-workspace-id: <your "
        "workspace's id>` to this provider, or make a key inside a workspace.",
        "settings",
    ),
    "image_limit": ("{model} does not accept this many images{detail}: choose another model.", "model"),
    "text_call": (
        "{model} kept writing a tool call as text, so that call did not run: try again, or choose another model.",
        "model",
    ),
    "forged_text": (
        "{model} kept inventing messages from Sayso, so its reply was discarded: try again, or choose another model.",
        "model",
    ),
    "network": ("Sayso could not reach {provider}: check the connection, and that the server is running.", "retry"),
    "model": ("{provider} does not know the model {model}: choose another.", "model"),
    "address": ("{provider} has no model {model} at that address: check both in Settings.", "settings"),
    "server": ("{provider} is overloaded or failing{detail}: try again shortly.", "retry"),
    "broken": ("The reply from {provider} broke off or was garbled{detail}: try again.", "retry"),
    "too_long": ("This chat is too long for {model}: start a new one, or choose a larger model.", "model"),
    "stale": ("{provider} no longer accepts this chat's earlier thinking: try again.", "retry"),
    "no_tools": ("{model} cannot call tools: choose another model.", "model"),
    "no_images": ("{model} cannot see images, or not these{detail}: choose another model.", "model"),
    "option": ("{provider} rejected one of the request's options{detail}.", "settings"),
    "other": ("{provider} rejected the request{detail}.", "retry"),
}

_TOO_LARGE_PATTERN = r"request.too.large"  # Groq reports this as a rate limit, but a retry cannot succeed
# Status codes differ between providers and in-stream errors have none, so the error text has priority.
_CAUSE_PATTERNS: list[tuple[ErrorCause, str]] = [
    ("workspace", r"anthropic-workspace-id"),
    ("output_limit", r"request.too.large.{0,300}\(otpm\)|can only afford \d"),
    ("quota", r"quota.{0,2000}(perday|limit: 0\b)|(requests|tokens) per day"),
    ("credit", r"insufficient_quota|billing_error|credit balance|insufficient (balance|credit)"),
    ("credit", r"spend_limit_reached|specified (\w+ )?api usage limit"),
    ("stale", r"bound to a different|invalid .?signature|invalid_encrypted_content|item with id .?rs_"),
    ("stale", r"srvtoolu_|without its required (following|.?reasoning)|(corrupted|invalid) thought.signature"),
    ("image_limit", r"too many images|(number|count) of images|(up to|at most|maximum of|more than) \d+ image"),
    ("too_long", r"cannot truncate prompt"),
    ("too_long", _TOO_LARGE_PATTERN),
    ("rate", r"rate.?limit"),
    ("too_long", r"context.?(length|size|window|limit)|(prompt|input) is too long|too many tokens|input token count"),
    ("too_long", r"maximum (prompt|model) length|reduce the length of the (messages|prompt)|model token limit"),
    ("no_tools", r"not support (tool(?! type)|function call)|support tool use|requires --jinja"),
    ("no_tools", r"(tools?|tool use|(tool|function) calling)`? (is |are )?not (supported|enabled)"),
    ("no_images", r"image.{0,40}(not |un)supported|not support (image|vision)|(support|required for) image input"),
    ("key", r"authentication_error|invalid.api.key|api.key.(not valid|invalid)"),
    ("model", r"model_not_found|invalid.model|unknown.model|model.{0,120}(not found|not exist|not a valid)"),
    ("broken", r"tool_use_failed"),
    ("server", r"overloaded|server_error|\bapi_error|timeout_error"),
]
_CAUSES_BY_STATUS: dict[int, ErrorCause] = {
    401: "key",
    402: "credit",
    403: "forbidden",  # caused by the region, the model or moderation as often as by the key
    408: "server",
    409: "server",
    413: "too_long",
}
_CONTEXT_WINDOW_PATTERN = re.compile(
    r"(?:> |n_ctx\W+|context (?:length|size|window)(?: is| of)?(?: only)? \(?|(?:limit|allowed):? \(?)(\d[\d,]{3,})"
)
_LIMIT_PATTERNS: dict[ErrorCause, str] = {
    "output_limit": r"(?:limit|afford) (\d+)",
    "image_limit": r"(?:up to|at most|maximum(?: allowed)?(?: of| is)?|more than|limit(?: of| is)?):? (\d+)",
}


class ProviderError(Exception):
    """A failed request. The message is for the user, and `remedy` selects the button that the UI offers."""

    def __init__(
        self, message: str, cause: ErrorCause = "other", remedy: Remedy = "retry", retry_after_seconds: float = 0
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.remedy = remedy
        self.retry_after_seconds = retry_after_seconds  # 0 if the server gave no delay
        self.has_partial_reply = False  # some of the reply had arrived
        self.context_window = 0  # the limit in tokens, if the server's message states it
        self.stated_limit = 0  # likewise, the maximum output tokens or images

    @property
    def summary(self) -> str:
        """The message without its closing advice."""
        return re.sub(r"(: [^:()]+)?\.$", "", str(self))

    @property
    def is_transient(self) -> bool:
        return self.cause in ("rate", "network", "server", "broken")


class StreamError(Exception):
    """An error event inside a stream. `args[0]` is the provider's error object."""


def build_provider_error(
    cause: ErrorCause, model_name: str, server_message: str = "", retry_after_seconds: float = 0
) -> ProviderError:
    """Build the error for `cause`. `model_name` is "provider/model", and `server_message` is quoted in it."""
    model = ModelRef.parse(model_name)
    template, remedy = _MESSAGE_TEMPLATES[cause]
    limit_match = cause in _LIMIT_PATTERNS and re.search(_LIMIT_PATTERNS[cause], server_message.lower())
    server_message = " ".join(server_message.split())[:400].rstrip(".")
    message = template.format(
        provider=model.provider, model=model.model_id, detail=f" ({server_message})" if server_message else ""
    )
    error = ProviderError(message, cause, remedy, retry_after_seconds=retry_after_seconds)
    error.stated_limit = int(limit_match[1]) if limit_match else 0
    if cause == "too_long" and (window_match := _CONTEXT_WINDOW_PATTERN.search(server_message.lower())):
        error.context_window = int(window_match[1].replace(",", ""))
    return error


def classify_error(body: Any, status: int = 0) -> tuple[ErrorCause, str]:
    """Return the cause and the server's message for an error `body` in any provider's format."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    server_message = _extract_message(body)
    if not status and isinstance(body, dict) and isinstance(body.get("code"), int):
        status = body["code"]
    if status == 401:
        return "key", server_message
    body_text = str(body)[:4000].lower()
    matched_cause = next((cause for cause, pattern in _CAUSE_PATTERNS if re.search(pattern, body_text)), None)
    if (
        status == 429
        and matched_cause not in ("credit", "quota", "server")
        and not re.search(_TOO_LARGE_PATTERN, body_text)
    ):
        return "rate", server_message  # here "too many tokens" means per minute, not in the context window
    if status == 404 and not matched_cause:
        return "model" if "model" in body_text else "address", server_message
    if 300 <= status < 400:  # a redirect is never followed, because it could send the key to another host
        return "address", server_message
    if server_message.startswith("<"):  # an HTML error page
        server_message = ""
    default_cause: ErrorCause = "server" if status >= 500 else "other"
    return matched_cause or _CAUSES_BY_STATUS.get(status, default_cause), server_message


def find_retry_delay(body: Any) -> float:
    """Return the seconds to wait that an error `body` states, as Gemini's does, or 0."""
    match = re.search(r"(?:retrydelay\W+|(?:retry|try again) in )(\d+(?:\.\d+)?)s", str(body)[:8000].lower())
    return float(match[1]) if match else 0


def _extract_message(body: Any) -> str:
    if not isinstance(body, dict):
        return str(body or "")
    message = str(body.get("message") or body.get("detail") or "")
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        message += f": {metadata['raw']}"  # OpenRouter's own message is only "Provider returned error"
    return message
