"""The message types of a chat's history. The store serializes these dataclasses field by field."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from desktop.agent.approval.requests import ApprovalItem

JsonObject = dict[str, Any]


def generate_id() -> str:
    return os.urandom(6).hex()


@dataclass(frozen=True)
class Attachment:
    """A document as extracted text, or an image as base64."""

    name: str
    media_type: str = "text/plain"
    text: str = ""
    image_base64: str = ""
    delimiter_id: str = field(default_factory=generate_id, compare=False)


@dataclass(frozen=True)
class Link:
    url: str
    title: str = ""


@dataclass(frozen=True)
class UserMessage:
    text: str
    attachments: tuple[Attachment, ...] = ()
    id: str = field(default_factory=generate_id, compare=False)  # also identifies the turn that this message starts
    origin: Literal["user", "schedule"] = "user"  # only text with the origin "user" counts as typed


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: JsonObject | None  # None if the model sent no valid JSON object; such a call never runs


@dataclass(frozen=True)
class ServerToolCall:
    """A call that the provider executed on its own servers. Sayso only displays it."""

    name: str
    arguments: JsonObject
    result: str = ""
    links: tuple[Link, ...] = ()


@dataclass(frozen=True)
class TokenUsage:
    input_tokens: int = 0  # the whole prompt, cached parts included
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    search_count: int = 0  # web searches that the provider ran and charges for
    reported_cost_usd: float = 0  # if the provider states what it charged


StopReason = Literal["done", "paused", "cut_off", "refused", "stopped"]


@dataclass(frozen=True)
class Reply:
    """One response from the model."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    thinking: str = ""
    stop_reason: StopReason = "done"
    model: str = ""  # "provider/model"
    raw_blocks: tuple[JsonObject, ...] = ()  # the provider's own blocks, replayed only to that model
    usage: TokenUsage = TokenUsage()
    server_tool_calls: tuple[ServerToolCall, ...] = ()
    links: tuple[Link, ...] = ()  # citations
    wire_format: str = ""  # the wire format of `raw_blocks`
    context_window: int = 0  # the model's context window in tokens, or 0 if it was unknown


ResultStatus = Literal["done", "failed", "refused", "denied", "skipped", "stopped", "interrupted"]


@dataclass(frozen=True)
class ToolResult:
    """The outcome of the call `call_id`. Every call gets exactly one."""

    call_id: str
    content: str
    status: ResultStatus = "done"
    summary: str = ""  # a few words for the collapsed card
    annotation: str = ""  # written by Sayso, so it is sent outside the data delimiters
    overflow_content: str = ""  # the part of the output beyond the result limit
    images: tuple[Attachment, ...] = ()
    links: tuple[Link, ...] = ()
    is_private: bool = False
    delimiter_id: str = field(default_factory=generate_id, compare=False)
    origin: Literal["tool", "sayso"] = "tool"  # the author of `content`; a tool's text is delimited as data

    @property
    def is_error(self) -> bool:
        return self.status != "done"


@dataclass(frozen=True)
class ContextMessage:
    """A message from Sayso to the model. The user does not see it."""

    text: str
    topic: str = ""  # set for background information on the user's message, such as the date
    is_private: bool = False


@dataclass(frozen=True)
class UserNotice:
    """A message from Sayso to the user. The model does not see it."""

    text: str
    is_error: bool = False
    remedy: Literal["", "continue", "retry", "key", "model", "settings", "mail"] = ""
    topic: str = ""  # a key by which code can find this notice in the history


@dataclass(frozen=True)
class ToolSpec:
    """A tool's definition, as the model receives it."""

    name: str
    description: str
    schema: JsonObject


@dataclass(frozen=True)
class PromptConfig:
    """The prefix of every later request. It invalidates the signed reasoning blocks of earlier replies."""

    system_prompt: str = ""
    tools: tuple[ToolSpec, ...] = ()
    server_tool_names: tuple[str, ...] = ()  # the tools that the provider executes itself
    loaded_tool_names: tuple[str, ...] = ()  # the entries of `tools` that the model loaded, oldest first
    # The JSON Schema of the answer to a one-off request, for a server that supports structured output.
    response_schema: JsonObject | None = field(default=None, hash=False)


@dataclass(frozen=True)
class CompactionSummary:
    """Replaces, in requests, the messages before `end_index`, except those at `retained_indexes`."""

    text: str
    end_index: int
    retained_indexes: tuple[int, ...] = ()
    delimiter_id: str = field(default_factory=generate_id, compare=False)
    # Maps a message index to the maximum length, in characters, of each text in that message.
    truncation_lengths: dict[int, int] = field(default_factory=dict, hash=False)
    model: str = ""  # the model that wrote the summary
    usage: TokenUsage = TokenUsage()


@dataclass(frozen=True)
class ApprovalDecision:
    """The outcome for `items`. It is stored before they run, so that a crash cannot repeat a call."""

    items: tuple[ApprovalItem, ...]
    outcome: Literal["approved", "allowed", "denied", "skipped"]
    is_preliminary: bool = False  # it approves only a script's read, so the call may still run after a restart


@dataclass(frozen=True)
class ApprovalEdit:
    """The field values that the user edited on an approval request, stored so that they survive a restart."""

    call_id: str
    values: dict[str, str]


@dataclass(frozen=True)
class TicksChanged:
    """The user toggled checkboxes on the request for `call_id`. `execution/row_selection.py` defines the keys."""

    call_id: str
    unticked: tuple[str, ...] = ()
    ticked: tuple[str, ...] = ()


@dataclass(frozen=True)
class UsageRecord:
    """The token usage of a request that failed, was stopped or was discarded, and so left no reply or summary."""

    model: str
    usage: TokenUsage


Message = (
    UserMessage
    | Reply
    | ToolResult
    | ContextMessage
    | UserNotice
    | PromptConfig
    | CompactionSummary
    | ApprovalDecision
    | ApprovalEdit
    | TicksChanged
    | UsageRecord
)


def get_images(message: Message) -> Sequence[Attachment]:
    match message:
        case UserMessage():
            return [attachment for attachment in message.attachments if attachment.image_base64]
        case ToolResult():
            return message.images
    return ()


def replace_lone_surrogates[T](value: T) -> T:
    """Replace lone surrogates at any depth of `value`. One would make every later request and save fail."""
    return _replace_surrogates_recursively(value)  # type: ignore[no-any-return]


def _replace_surrogates_recursively(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, tuple | list):
        return type(value)(map(_replace_surrogates_recursively, value))
    if isinstance(value, dict):
        return {
            _replace_surrogates_recursively(key): _replace_surrogates_recursively(item) for key, item in value.items()
        }
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value)(*map(_replace_surrogates_recursively, vars(value).values()))
    return value
