"""The steps that a ModelServer can be scripted with."""

import itertools
from dataclasses import dataclass, field
from threading import Event

_call_id_counter = itertools.count(1)


@dataclass
class ScriptedCall:
    name: str
    arguments: dict | str  # a string is sent without JSON encoding
    id: str


def build_call(name, /, **arguments):
    return ScriptedCall(name, arguments, f"call{next(_call_id_counter):05}")


@dataclass
class ScriptedReply:
    """A successful streamed reply, with options to pause, throttle or interrupt the stream."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    is_truncated: bool = False
    chunk_characters: int = 16
    drop_at_event: int | None = None  # end the stream before this event; negative counts from the end
    pause_at_event: int | None = None  # wait before this event, until `release` is set
    release: Event = field(default_factory=Event)
    events_per_second: float = 0  # a rate limit for benchmarks; 0 means unlimited
    prompt_tokens: int | None = None  # overrides the reported prompt size


@dataclass
class ScriptedFailure:
    """An HTTP error response."""

    status: int
    message: str = "It failed."
    type: str = "error"
    headers: dict = field(default_factory=dict)
    body: object = None  # the whole JSON body, for a service with a different error format


@dataclass
class RawResponse:
    """A response whose body is exactly `chunks`."""

    chunks: list
    content_type: str = "text/event-stream"
    should_disconnect: bool = False  # close the socket after the chunks, with the response unfinished


def normalize_step(step):
    """Convert a string to a text reply, and a call or list of calls to a reply with those tool calls."""
    if isinstance(step, str):
        return ScriptedReply(step)
    if isinstance(step, ScriptedCall | list):
        return ScriptedReply(calls=step if isinstance(step, list) else [step])
    return step
