"""Selects the messages to retain when a chat exceeds its context window, and formats the rest for summarizing."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from desktop.agent.context.request import format_tool_call
from desktop.agent.context.tokens import estimate_message_tokens, estimate_text_tokens
from desktop.agent.context.truncation import truncate_message, truncate_middle
from desktop.agent.messages import (
    CompactionSummary,
    ContextMessage,
    Message,
    Reply,
    ToolResult,
    UserMessage,
    get_images,
)

# Fractions of the tokens that remain after the system prompt and the tool definitions.
MAX_RETAINED_FRACTION = 0.7  # all retained messages together
LATEST_REQUEST_FRACTION = 0.55  # the text of the latest request
OLDER_REQUESTS_FRACTION = 0.4
RESERVED_FRACTION = 0.2  # reserved for older requests when long results are truncated
RECENT_STEPS_FRACTION = 0.25
SUMMARY_FRACTION = 0.15
MIN_TEXT_CHARACTERS = 300  # no text is truncated below this length
MAX_IMAGE_NAMES = 8
IMAGES_OMITTED = "[Images and scanned pages that you can no longer see, and that this summary does not cover:"


@dataclass
class CompactionPlan:
    """The fields of a `CompactionSummary` that are decided before its text is generated."""

    end_index: int
    retained_indexes: set[int] = field(default_factory=set)
    truncation_lengths: dict[int, int] = field(default_factory=dict)


def plan_compaction(
    messages: Sequence[Message], previous_summary: CompactionSummary, available_tokens: int
) -> CompactionPlan:
    """Select what to retain, by priority: the latest request, the latest step, older requests, recent steps.

    A request here is a `UserMessage`. `end_index` falls only on a reply, a request or the end of `messages`, so no
    call is separated from its result.
    """
    message_count = len(messages)
    start_index = previous_summary.end_index
    boundaries = [i for i in range(start_index, message_count) if isinstance(messages[i], Reply | UserMessage)]
    # Includes the requests that an earlier compaction dropped.
    request_indexes = [i for i in range(message_count) if isinstance(messages[i], UserMessage)]
    pinned_indexes = {*request_indexes[-1:], *_get_topic_indexes(messages, previous_summary)}
    max_retained_tokens = MAX_RETAINED_FRACTION * available_tokens

    # An older request keeps all of its text and the start of each attachment. The first request has priority, because
    # it often defines the whole task. The others follow, newest first.
    older_indexes = request_indexes[:-1]
    request_lengths = {
        index: max(MIN_TEXT_CHARACTERS, len(_get_user_text(messages[index])))
        for index in [*older_indexes[:1], *reversed(older_indexes[1:])]
    }
    request_tokens = {
        index: estimate_message_tokens(truncate_message(messages[index], length))
        for index, length in request_lengths.items()
    }
    max_reserved_tokens = RESERVED_FRACTION * available_tokens
    reserved_tokens = min(
        max_reserved_tokens, sum(count for count in request_tokens.values() if count <= max_reserved_tokens)
    )

    # Retain the latest step, unless it has so many calls that it does not fit even when truncated.
    for end_index in (*boundaries[-1:], message_count):
        plan = CompactionPlan(end_index, set(pinned_indexes))
        used_tokens = _truncate_to_fit(
            messages,
            plan,
            protected_indexes=request_indexes[-1:],
            available_tokens=available_tokens,
            reserved_tokens=reserved_tokens,
        )
        if used_tokens <= max_retained_tokens:
            break

    token_limit = min(max_retained_tokens, used_tokens + OLDER_REQUESTS_FRACTION * available_tokens)
    for index, token_count in request_tokens.items():
        if used_tokens + token_count <= token_limit:
            used_tokens += token_count
            plan.retained_indexes.add(index)
            plan.truncation_lengths[index] = request_lengths[index]

    # Recent steps take at most half of the unsummarized tokens and never include the oldest reply, so that there is
    # something to summarize even if the estimates are wrong.
    oldest_reply_index = next((index for index in boundaries if isinstance(messages[index], Reply)), start_index)
    unsummarized_tokens = sum(map(estimate_message_tokens, messages[start_index:]))
    recent_step_tokens = min(RECENT_STEPS_FRACTION * available_tokens, unsummarized_tokens / 2)
    token_limit = min(max_retained_tokens, used_tokens + recent_step_tokens)
    for boundary in reversed([index for index in boundaries if oldest_reply_index < index < plan.end_index]):
        step_indexes = set(range(boundary, plan.end_index)) - plan.retained_indexes
        used_tokens += sum(estimate_message_tokens(messages[index]) for index in step_indexes)
        if used_tokens > token_limit:
            break
        plan.end_index = boundary
        for index in step_indexes:
            plan.truncation_lengths.pop(index, None)
    plan.retained_indexes = {index for index in plan.retained_indexes if index < plan.end_index}
    return plan


def _get_topic_indexes(messages: Sequence[Message], summary: CompactionSummary) -> set[int]:
    """Return the index of the latest `ContextMessage` of each topic, unless `summary` has already replaced it."""
    index_by_topic = {
        message.topic: index
        for index, message in enumerate(messages)
        if isinstance(message, ContextMessage) and message.topic
    }
    return {i for i in index_by_topic.values() if i >= summary.end_index or i in summary.retained_indexes}


def _truncate_to_fit(
    messages: Sequence[Message],
    plan: CompactionPlan,
    *,
    protected_indexes: list[int],
    available_tokens: int,
    reserved_tokens: float,
) -> int:
    """Set `plan.truncation_lengths` so that the retained messages fit, and return their token count.

    The longest texts are truncated first. The user's text at `protected_indexes` stays whole if it is within
    `LATEST_REQUEST_FRACTION` of `available_tokens`.
    """
    retained_indexes = plan.retained_indexes | set(range(plan.end_index, len(messages)))
    min_lengths = {}
    for index in protected_indexes:
        text = _get_user_text(messages[index])
        if estimate_text_tokens(text) <= LATEST_REQUEST_FRACTION * available_tokens:
            min_lengths[index] = len(text)

    def count_message_tokens(index: int, length: int) -> int:
        return estimate_message_tokens(truncate_message(messages[index], max(length, min_lengths.get(index, 0))))

    def count_total_tokens(length: int) -> int:
        return sum(count_message_tokens(index, length) for index in retained_indexes)

    max_length = _find_max_length(count_total_tokens, MAX_RETAINED_FRACTION * available_tokens - reserved_tokens)
    plan.truncation_lengths = {
        index: max(max_length, min_lengths.get(index, 0))
        for index in retained_indexes
        if count_message_tokens(index, max_length) < estimate_message_tokens(messages[index])
    }
    return count_total_tokens(max_length)


def format_transcript(messages: Sequence[Message], max_tokens: int) -> str:
    """Format `messages` as text within `max_tokens`, truncating the longest and then dropping the oldest entries."""
    entries = [entry for message in messages for entry in _format_transcript_entries(message)]
    length = _find_max_length(
        lambda length: sum(estimate_text_tokens(truncate_middle(entry, length)) for entry in entries), max_tokens
    )
    lines: list[str] = []
    remaining_tokens = max_tokens
    for entry in reversed(entries):
        line = truncate_middle(entry, length)
        remaining_tokens -= estimate_text_tokens(line)
        if remaining_tokens < 0:
            lines.append(f"[{len(entries) - len(lines)} earlier entries are left out. Say so in the summary.]")
            break
        lines.append(line)
    return "\n".join(reversed(lines))


def describe_omitted_images(messages: Sequence[Message], plan: CompactionPlan) -> str:
    """Return a line that names the images which `plan` removes from the context, or "" if there are none."""
    omitted = (messages[index] for index in range(plan.end_index) if index not in plan.retained_indexes)
    names = [image.name[:60] for message in omitted for image in get_images(message)]
    if not names:
        return ""
    name_list = ", ".join(names[-MAX_IMAGE_NAMES:])
    if len(names) > MAX_IMAGE_NAMES:
        name_list += f" and {len(names) - MAX_IMAGE_NAMES} earlier ones"
    return f"{IMAGES_OMITTED} {name_list}. If you need one, read its file again or ask the user to attach it again.]"


def truncate_to_tokens(text: str, max_tokens: int) -> str:
    """Remove the middle of `text`, so that it takes about `max_tokens` at most."""
    return truncate_middle(
        text, _find_max_length(lambda length: estimate_text_tokens(truncate_middle(text, length)), max_tokens)
    )


def _format_transcript_entries(message: Message) -> list[str]:
    images = [f"[The image {image.name} is not in this record.]" for image in get_images(message)]
    return [*_get_text_entries(message), *images]


def _get_text_entries(message: Message) -> list[str]:
    match message:
        case UserMessage():
            return [
                f"User: {message.text}",
                *(f"Attached {attachment.name}: {attachment.text}" for attachment in message.attachments),
            ]
        case Reply():
            text_entries = [f"Assistant: {message.text}"] if message.text.strip() else []
            return [*text_entries, *(f"Assistant called {format_tool_call(call)}" for call in message.calls)]
        case ToolResult():
            return [f"Result ({message.status}): {message.content}\n{message.annotation}".strip()]
        case ContextMessage() if not message.topic:
            return [f"Sayso: {message.text}"]
    return []


def _find_max_length(count_tokens: Callable[[int], int], max_tokens: float) -> int:
    """Return the largest text length, in characters, for which `count_tokens` is within `max_tokens`."""
    lengths = range(
        MIN_TEXT_CHARACTERS, max(MIN_TEXT_CHARACTERS + 1, int(max_tokens * 4)), max(1, int(max_tokens / 100))
    )
    first_excess_index = bisect_left(lengths, True, key=lambda length: count_tokens(length) > max_tokens)
    return lengths[max(0, first_excess_index - 1)]


def _get_user_text(message: Message) -> str:
    return message.text if isinstance(message, UserMessage) else ""
