"""Approval requests, which the UI shows as cards, and the responses that it returns to the running turn."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from desktop.agent.approval.previews import FormField, Preview, abbreviate_preview, escape_single_line, format_preview

ApprovalScope = Literal["once", "chat", "always"]


@dataclass(frozen=True)
class ApprovalItem:
    """One plan, as the user sees it."""

    call_ids: tuple[str, ...]
    title: str
    preview: Preview
    warning: str = ""


@dataclass(frozen=True)
class ApprovalRequest:
    """One or more plans that the user approves, denies or edits together."""

    items: tuple[ApprovalItem, ...]
    fields: tuple[tuple[FormField, ...], ...] = ()  # the editable fields of each item
    scopes: tuple[ApprovalScope, ...] = ("once",)  # the scopes on offer; the first is the default
    grant_description: str = ""  # describes what a standing scope would allow
    is_undoable: bool = False
    error_message: str = ""  # why the last edit was not accepted
    countdown_seconds: float = 0  # if positive, the items are approved and run after this delay unless cancelled

    @property
    def call_ids(self) -> tuple[str, ...]:
        return tuple(call_id for item in self.items for call_id in item.call_ids)

    @property
    def title(self) -> str:
        return format_approval_title(self.items)

    def format_text(self) -> str:
        items = (replace(item, preview=abbreviate_preview(item.preview)) for item in self.items)
        return "\n\n".join(map(format_approval_item, items))


@dataclass(frozen=True)
class ApprovalResponse:
    """The response to an `ApprovalRequest`. Items and rows are identified by index."""

    action: Literal["approve", "deny", "edit"]
    reason: str = ""
    scope: ApprovalScope | None = None  # None selects the request's default scope
    skipped_items: frozenset[int] = frozenset()  # unticked items
    skipped_rows: Mapping[int, frozenset[int]] = field(default_factory=frozendict)  # unticked rows, by item
    edited_item_index: int = 0
    values: Mapping[str, str] = field(default_factory=frozendict)  # the edited or filled-in fields
    denies_remaining_calls: bool = False  # the user sent a message, which sets aside all of the reply's calls
    is_from_user: bool = True  # False if no user could be asked, so `reason` is Sayso's own


ApprovalHandler = Callable[[ApprovalRequest], Awaitable[ApprovalResponse]]


async def deny_all(request: ApprovalRequest) -> ApprovalResponse:
    """Deny every request. This is the `ApprovalHandler` for a run with no user."""
    return ApprovalResponse("deny", "There is nobody to ask for approval.", is_from_user=False)


def describe_denial(response: ApprovalResponse) -> str:
    """Return the text that tells the model why a call did not run."""
    if not response.is_from_user:
        return f"This needs approval, so it did not run. {response.reason}"
    if response.denies_remaining_calls:
        return (
            "Not run: set aside, not rejected. A message never approves. If the user still wants this, make the call "
            f"again, with any edits of theirs, and they can press Approve. They replied, saying: {response.reason}"
        )
    action = "denied" if response.action == "deny" else "unticked"
    if response.reason:
        return f"The user {action} this, saying: {response.reason}"
    return f"The user {action} this. Do not try it another way unless they ask."


def describe_edits(values: Mapping[str, str], max_characters: int = 10_000) -> list[str]:
    """Return lines that tell the model which `values` the user edited, each truncated to `max_characters`."""
    lines = []
    for name, value in values.items():
        suffix = " (cut)" if len(value) > max_characters else ""
        lines.append(f"The user edited this first. Its {name} became: {value[:max_characters]!r}{suffix}")
    return lines


def format_approval_title(items: tuple[ApprovalItem, ...]) -> str:
    """Return one line that summarizes `items` by kind, such as "Edit 2 files · Send to Ann"."""
    titles_by_noun: dict[str, list[str]] = {}
    for item in items:
        noun = {"diff": "files", "mail": "mails"}.get(item.preview.kind, "actions")
        titles_by_noun.setdefault(noun, []).append(item.title)
    return escape_single_line(" · ".join(_summarize_titles(titles, noun) for noun, titles in titles_by_noun.items()))


def _summarize_titles(titles: list[str], noun: str) -> str:
    count = len(titles)
    if count == 1:
        return titles[0]
    if noun == "actions":
        return f"{titles[0]}, {count} times" if len(set(titles)) == 1 else f"{count} actions"
    verbs = {title.partition(" ")[0] for title in titles}
    verb = verbs.pop() if len(verbs) == 1 else "Change"
    return f"{verb} {count} {noun}".strip()


def format_approval_item(item: ApprovalItem) -> str:
    return "\n".join(
        filter(None, [escape_single_line(item.title), format_preview(item.preview), escape_single_line(item.warning)])
    )
