"""Unsent editor content, stored per chat so that it survives a restart."""

import json
from contextlib import suppress

from desktop.agent.messages import Attachment, UserMessage
from desktop.agent.session import Session
from desktop.application.assistant import Assistant
from desktop.store.database import StoreError
from desktop.store.message_codecs import decode_attachment, encode_attachment


class DraftStore:
    """Loads and saves the draft text and attachments of each session."""

    def __init__(self, assistant: Assistant, new_chat_key: str) -> None:
        """`new_chat_key` takes the place of the chat id for a chat that has no message yet."""
        self._store = assistant.ui_state
        self.new_chat_key = new_chat_key
        # By chat id: the editor content of sessions whose stored draft also includes queued messages.
        self._editor_messages: dict[str, UserMessage] = {}
        # The last (draft key, attachments) written, so that each keystroke does not rewrite the attachments.
        self._last_saved_attachments: tuple[str, tuple[Attachment, ...]] = "", ()

    def load_draft(self, session: Session) -> UserMessage:
        if session.queued_messages:
            return self._editor_messages.get(session.id, UserMessage(""))
        draft_key = self._get_draft_key(session)
        bodies = json.loads(self._store.get_value(f"{draft_key}/files") or "[]")
        attachments = tuple(decode_attachment(body) for body in bodies)
        self._last_saved_attachments = draft_key, attachments
        return UserMessage(self._store.get_value(draft_key), attachments)

    def save_draft(self, session: Session, editor_message: UserMessage | None = None) -> None:
        """Save `editor_message` after the queued messages, so that both return to the editor after a crash.

        If `editor_message` is None, the one from the previous call is used.
        """
        previous_message = self._editor_messages.pop(session.id, None)
        if editor_message := editor_message or previous_message:
            if session.queued_messages:
                self._editor_messages[session.id] = editor_message
            self._write_draft(self._get_draft_key(session), *session.queued_messages, editor_message)

    def clear_new_chat_draft(self) -> None:
        self._write_draft(f"draft/{self.new_chat_key}")

    def _get_draft_key(self, session: Session) -> str:
        return f"draft/{session.id if session.history.messages or session.is_running else self.new_chat_key}"

    def _write_draft(self, draft_key: str, *messages: UserMessage) -> None:
        attachments = tuple(attachment for message in messages for attachment in message.attachments)
        with suppress(StoreError):  # the error is reported when the user sends the message
            self._store.set_value(draft_key, "\n\n".join(message.text for message in messages if message.text))
            if (draft_key, attachments) != self._last_saved_attachments:
                bodies = [encode_attachment(attachment) for attachment in attachments]
                self._store.set_value(f"{draft_key}/files", json.dumps(bodies) if bodies else "")
                self._last_saved_attachments = draft_key, attachments
