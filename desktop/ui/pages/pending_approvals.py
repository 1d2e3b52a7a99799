"""The Waiting page: the pending approval requests of all chats."""

from functools import partial

from desktop.agent.approval.previews import escape_single_line
from desktop.application.chats.service import ChatService
from desktop.ui.chat.cards.headings import format_tool_name
from desktop.ui.pages.base import Page, create_list, create_list_entry, create_section
from desktop.ui.widgets.controls import Button


class PendingApprovalsPage(Page):
    async def load_content(self) -> None:
        entries = []
        chat_service = ChatService(self.assistant)
        for chat in chat_service.list_chats():
            if (session := self.assistant.sessions.get(chat.id)) and session.is_running:
                titles = [
                    approval.request.title
                    for approval in session.pending_approvals
                    if not approval.request.countdown_seconds
                ]
            elif chat.is_awaiting_approval:
                # No request exists yet: it is rebuilt from the current state when the chat is opened.
                calls = await chat_service.load_pending_calls(chat.id)
                titles = [", ".join(dict.fromkeys(format_tool_name(call.name) for call in calls))]
            else:
                continue
            for title in filter(None, titles):
                review_button = Button(f"Review {title}", partial(self.chat_requested.emit, chat.id), text="Review")
                entries.append(
                    create_list_entry("bell", escape_single_line(title), escape_single_line(chat.title), review_button)
                )
        description = "These chats cannot go on until you answer."
        self.set_content(create_section("Waiting for you", description), create_list(entries, "Nothing is waiting."))
