"""A model's name, its capabilities, and the object that records what Sayso learns about them."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class ModelRef:
    """A model, which settings and messages write as "provider/model". `model_id` may contain slashes."""

    provider: str = ""
    model_id: str = ""

    @classmethod
    def parse(cls, name: str) -> Self:
        provider, _, model_id = name.partition("/")
        return cls(provider, model_id)

    def __str__(self) -> str:
        return f"{self.provider}/{self.model_id}"


@dataclass(frozen=True)
class ModelInfo:
    """A model's capabilities and limits. An unknown value keeps its default."""

    context_window: int | None = None  # tokens
    supports_tools: bool = True
    supports_images: bool = True
    max_output_tokens: int | None = None  # the longest reply, in tokens
    max_images: int | None = None  # in one request
    requires_tool_call: bool = False  # set for one retry, after the model wrote a call as text
    is_estimated: bool = False  # the server reports the real context window only once the model is loaded
    is_small: bool = False  # it gets a short prompt, few tools and bounded output
    has_native_calls: bool = True  # false if llama.cpp cannot parse calls with the model's chat template
    requires_answer: bool = False  # set for one retry, after a small model repeated a finished call


class ModelFacts:
    """The owner of one model's `ModelInfo`, shared by all chats. A report takes effect in the next step's config."""

    def __init__(self) -> None:
        self._info = ModelInfo()
        self._chats_without_images: set[str] = set()
        self._max_images_by_chat: dict[str | None, int] = {}

    def get_info(self, chat_id: str | None = None) -> ModelInfo:
        """Return the current facts, including those that hold only in the chat `chat_id`."""
        if chat_id in self._chats_without_images:
            return replace(self._info, supports_images=False)
        if chat_id in self._max_images_by_chat:
            return replace(self._info, max_images=self._max_images_by_chat[chat_id])
        return self._info

    def report_description(self, info: ModelInfo, configured_window: int | None) -> None:
        """Record the server's description. `configured_window` applies unless the server knows the real window."""
        if info.is_estimated:
            context_window = configured_window or info.context_window
        else:
            context_window = info.context_window or configured_window
        self._info = replace(info, context_window=context_window)

    def report_listed_window(self, context_window: int | None) -> None:
        """Record the price list's window, which any other source overrides."""
        self._info = replace(self._info, context_window=self._info.context_window or context_window)

    def report_window(self, context_window: int) -> None:
        """Record the window that the server stated in an overflow error."""
        self._info = replace(self._info, context_window=context_window, is_estimated=False)

    def report_output_limit(self, max_output_tokens: int) -> None:
        """Record the longest reply that the account's quota or credit allows."""
        self._info = replace(self._info, max_output_tokens=max_output_tokens)

    def report_image_limit(self, chat_id: str, max_images: int) -> None:
        """Limit the images for `chat_id` only, because the cause may be their total size."""
        self._max_images_by_chat[chat_id] = max_images

    def report_tools_rejected(self) -> None:
        self._info = replace(self._info, supports_tools=False)

    def report_images_rejected(self, chat_id: str) -> None:
        """Disable images for `chat_id` only, because the cause may be a single invalid image."""
        self._chats_without_images.add(chat_id)
