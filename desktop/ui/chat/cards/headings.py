"""Icons, labels and summaries for the headings of tool call cards and approval cards."""

from collections import Counter
from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from desktop.agent.approval.previews import (
    ChangeListPreview,
    CommandPreview,
    DiffPreview,
    EventPreview,
    FormPreview,
    MailPreview,
    escape_single_line,
)
from desktop.agent.approval.requests import ApprovalItem
from desktop.ui.preview.long_text import WrappingLabel
from desktop.ui.widgets.controls import ElidedLabel, Label

# Icons are selected by keywords in the tool name, so that a new tool needs no entry here.
_KEYWORDS_BY_ICON = {
    "mail": ("mail", "draft"),
    "globe": ("web",),
    "search": ("search", "find"),
    "terminal": ("shell", "python", "code", "bash"),
    "note": ("remember", "recall", "skill"),
    "clock": ("schedule",),
    "trash": ("trash",),
    "pencil": ("write", "edit", "replace"),
    "folder": ("list", "move", "copy", "save"),
    "file": ("read",),
}
# Maps a tool name to its phrase for one call and for several calls.
_RUN_PHRASES = {
    "read_file": ("read 1 file", "read {} files"),
    "read_mail": ("read 1 mail", "read {} mails"),
    "list_files": ("looked in 1 folder", "looked in {} folders"),
    "web_fetch": ("read 1 web page", "read {} web pages"),
    "web_search": ("searched the web", "searched the web {} times"),
    "search_mail": ("searched mail", "searched mail {} times"),
    "search_files": ("searched files", "searched files {} times"),
    "run_python": ("ran a calculation", "ran {} calculations"),
}


def format_run_title(tool_names: Sequence[str]) -> str:
    """Summarize a run of calls, as in "Read 41 files, searched mail 2 times"."""
    phrases = []
    for name, count in Counter(tool_names).items():
        label = format_tool_name(name).lower()
        single_phrase, plural_phrase = _RUN_PHRASES.get(name, (label, label + " {} times"))
        phrases.append(single_phrase if count == 1 else plural_phrase.replace("{}", f"{count:,}"))
    title = ", ".join(phrases)
    return title[:1].upper() + title[1:]


def get_tool_icon(tool_name: str) -> str:
    if "__" in tool_name:
        return "plug"
    return next(
        (icon for icon, keywords in _KEYWORDS_BY_ICON.items() if any(keyword in tool_name for keyword in keywords)),
        "spark",
    )


def format_tool_name(tool_name: str) -> str:
    title = tool_name.replace("__", ": ").replace("_", " ").capitalize().replace(" python", " Python")
    return escape_single_line(title)[:60]


def get_approval_icon(items: Sequence[ApprovalItem]) -> str:
    icons: dict[type, str] = {
        DiffPreview: "pencil",
        ChangeListPreview: "folder",
        MailPreview: "mail",
        EventPreview: "calendar",
        CommandPreview: "terminal",
        FormPreview: "info",
    }
    return icons.get(type(items[0].preview), "shield")


def create_mail_summary(mail: MailPreview) -> list[QWidget]:
    """Create the labels of a collapsed mail: all recipients and attachments, and the start of the body."""
    header_lists = [("To", mail.to), ("Cc", mail.cc), ("Bcc", mail.bcc), ("Attached", mail.attachments)]
    header_summary = " · ".join(f"{label}: {', '.join(values)}" for label, values in header_lists if values)
    body_excerpt = " ".join(mail.body[:300].split())
    return [
        WrappingLabel(escape_single_line(header_summary), "meta"),
        ElidedLabel(escape_single_line(body_excerpt), "meta", elide_at_end=True),
    ]


def create_line_count_labels(items: Sequence[ApprovalItem]) -> list[QWidget]:
    """Create labels for the total numbers of added and removed lines in the diffs of `items`."""
    diffs = [item.preview for item in items if isinstance(item.preview, DiffPreview)]
    added_count = sum(diff.added_line_count for diff in diffs)
    removed_count = sum(diff.removed_line_count for diff in diffs)
    counts = [(added_count, f"+{added_count:,}", "added"), (removed_count, f"−{removed_count:,}", "removed")]
    return [Label(text, role) for line_count, text, role in counts if line_count]
