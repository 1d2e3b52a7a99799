"""Encodes a chat's requests as JSON incrementally, so that the cost per step does not grow with the chat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json

from desktop.agent.context.request import ContextView, ModelRequest, build_context_view, build_request
from desktop.agent.messages import CompactionSummary, JsonObject, Message, PromptConfig, Reply


@dataclass
class RequestEncoder:
    """Caches the encoded messages of one history for one model and wire format."""

    model: str
    wire_format: str
    messages_field: str  # the body field that holds the conversation
    _view: ContextView | None = None
    _message_count: int = 0
    _last_message: Message | None = None
    _start_index: int = 0  # the messages before this index are in `_encoded_chunks`
    _encoded_chunks: list[bytes] = field(default_factory=list)

    def encode_request(
        self, messages: Sequence[Message], build_body: Callable[[ModelRequest], JsonObject]
    ) -> tuple[ModelRequest, bytes]:
        """Return the uncached last part of the request, and the complete JSON body."""
        is_continuation = (
            0 < self._message_count <= len(messages) and messages[self._message_count - 1] is self._last_message
        )
        if not (self._view and is_continuation) or any(
            isinstance(message, PromptConfig | CompactionSummary) for message in messages[self._message_count :]
        ):
            self._view = build_context_view(messages)
            self._start_index = 0
            self._encoded_chunks = []
        self._message_count = len(messages)
        self._last_message = messages[-1] if messages else None

        # The encoding of the messages before a reply with calls is final, so it can be cached.
        uncached_indexes = range(len(messages) - 1, max(self._start_index, self._view.summary.end_index), -1)
        if reply_index := next((index for index in uncached_indexes if _has_tool_calls(messages[index])), 0):
            final_part = build_request(
                messages,
                self.model,
                self.wire_format,
                view=self._view,
                index_range=range(self._start_index, reply_index),
            )
            if not isinstance(final_part.messages[-1], Reply):  # a paused reply is merged with the next one
                self._encoded_chunks.append(to_json(build_body(final_part)[self.messages_field])[1:-1])
                self._start_index = reply_index

        request = build_request(
            messages, self.model, self.wire_format, view=self._view, index_range=range(self._start_index, len(messages))
        )
        body = build_body(request)
        encoded_messages = b",".join([*self._encoded_chunks, to_json(body.pop(self.messages_field))[1:-1]])
        return request, b'%b,"%b":[%b]}' % (to_json(body)[:-1], self.messages_field.encode(), encoded_messages)


def _has_tool_calls(message: Message) -> bool:
    return isinstance(message, Reply) and bool(message.calls)
