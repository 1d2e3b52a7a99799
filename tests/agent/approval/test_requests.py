import pytest

from desktop.agent.approval.previews import DetailsPreview, DiffPreview, MailPreview
from desktop.agent.approval.requests import ApprovalItem, format_approval_title

PREVIEWS = {"Edit": DiffPreview(""), "Create": DiffPreview(""), "Send": MailPreview("", (), "", "")}


@pytest.mark.parametrize(
    ("titles", "expected_title"),
    [
        (["Edit a.txt"], "Edit a.txt"),
        (["Edit a.txt", "Edit b.txt"], "Edit 2 files"),
        (["Edit a.txt", "Create b.txt"], "Change 2 files"),
        (["Archive 120 mails", "Send to Ann", "Send to Ann"], "Archive 120 mails · Send 2 mails"),
        (["Run add on tickets"] * 12, "Run add on tickets, 12 times"),
        (["Run add on tickets", "Run close on tickets", "Send to Ann"], "2 actions · Send to Ann"),
    ],
)
def test_the_title_summarizes_each_kind_of_item(titles, expected_title):
    items = [ApprovalItem((), title, PREVIEWS.get(title.split()[0], DetailsPreview(()))) for title in titles]
    assert format_approval_title(tuple(items)) == expected_title
