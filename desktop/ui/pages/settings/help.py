"""The Help and About pages."""

from functools import partial

from PySide6.QtCore import qVersion

from desktop import __version__
from desktop.ui.chat.empty_state import Logo
from desktop.ui.pages.base import Page, create_card, create_field, create_list, create_list_entry, create_section
from desktop.ui.widgets.controls import STRETCH, Button, Label, create_row

# (icon, question, answer, the page that the entry opens)
_HELP_ENTRIES = (
    (
        "shield",
        "Will it change things by itself?",
        "No. It shows a card and waits for Approve, unless you allowed that kind of change.",
        "Permissions",
    ),
    (
        "undo",
        "How do I take something back?",
        "Press Undo on its card or in Activity. A mail that has left cannot be taken back.",
        "Activity",
    ),
    (
        "folder",
        "What can it read?",
        "The folders that you chose and the accounts that you added. For anything else, it asks.",
        "General",
    ),
    (
        "key",
        "Who sees my files?",
        "What Sayso reads for a chat goes to that chat's model. The built-in model runs on this computer.",
        "Providers",
    ),
    (
        "coin",
        "What does it cost?",
        "Sayso is free. An online provider charges for what you use, and you can set a limit.",
        "Spending",
    ),
    (
        "keyboard",
        "Can I use it without a mouse?",
        "Yes. Tab reaches every control, and common actions have shortcuts.",
        "Shortcuts",
    ),
    (
        "pulse",
        "Something does not work.",
        "Doctor checks your keys, accounts and connections, and says how to fix each one.",
        "Doctor",
    ),
)


class HelpPage(Page):
    async def load_content(self) -> None:
        entries = [
            create_list_entry(
                icon,
                question,
                answer,
                Button(f"Go to {name}", partial(self.page_requested.emit, name), "icon", "chevron-right"),
            )
            for icon, question, answer, name in _HELP_ENTRIES
        ]
        introduction = "Say what you want done in your own words, and name the files or folders that you mean."
        self.set_content(create_section("Help", introduction), create_list(entries))


class AboutPage(Page):
    async def load_content(self) -> None:
        licence_text = f"Sayso is free software under the MIT licence. It uses Qt {qVersion()}, under the LGPL."
        self.set_content(
            create_row(Logo(44), Label(f"Sayso {__version__}", "heading"), STRETCH, spacing=14),
            Label(licence_text, "muted", wrap=True),
            create_card(
                create_field("Your chats and undo history", Label(str(self.assistant.data_directory), wrap=True)),
                create_field("Your settings", Label(str(self.assistant.settings.path), wrap=True)),
            ),
        )
