"""The UI for editing an earlier message, retrying a turn and switching between message versions."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from desktop.agent.messages import UserMessage
from desktop.agent.session import ChatError, Session
from desktop.application.assistant import Assistant
from desktop.application.chats.branches import BranchService, BranchTarget, UndoChoice, find_turn_start
from desktop.ui.chat.composer.widget import Composer
from desktop.ui.chat.timeline.model import Timeline
from desktop.ui.widgets.banner import Banner

UNDO_CHOICE = "Undo"
KEEP_CHOICE = "Keep the changes"
STOP_CHOICE = "Stop it and go on"


class MessageEdit(NamedTuple):
    message_index: int  # The index of the message that is being replaced.
    unsent_message: UserMessage  # The composer's previous content, which is restored when the edit ends.


class BranchHost(Protocol):
    """The parts of the chat pane that `BranchController` uses."""

    assistant: Assistant
    banner: Banner
    composer: Composer
    timeline: Timeline

    @property
    def session(self) -> Session: ...
    def send_message(self, message: UserMessage) -> bool: ...
    def reload_transcript(self) -> None: ...
    async def report_undo(self, conflicts: Sequence[str]) -> None: ...


class BranchController:
    """Connects the chat pane's composer and banner to `BranchService`."""

    def __init__(self, chat_pane: BranchHost) -> None:
        self.chat_pane = chat_pane
        self.active_edit: MessageEdit | None = None
        # Maps a chat ID to the index of the edited message and its replacement so far.
        self._suspended_edits: dict[str, tuple[int, UserMessage]] = {}

    @property
    def service(self) -> BranchService:
        return BranchService(self.chat_pane.assistant, self.chat_pane.session)

    def edit_message(self, message_index: int) -> None:
        composer = self.chat_pane.composer
        self._begin_edit(
            MessageEdit(message_index, self.active_edit.unsent_message if self.active_edit else composer.message)
        )
        composer.show_message(self.find_turn_start(message_index)[1])
        composer.editor.setFocus()

    def suspend_edit(self) -> None:
        """Store the active edit before another chat is shown. `resume_edit` restores it."""
        if self.active_edit:
            self._suspended_edits[self.chat_pane.session.id] = (
                self.active_edit.message_index,
                self.chat_pane.composer.message,
            )
            self.active_edit = None

    def resume_edit(self) -> None:
        if suspended_edit := self._suspended_edits.pop(self.chat_pane.session.id, None):
            message_index, replacement = suspended_edit
            self._begin_edit(MessageEdit(message_index, self.chat_pane.composer.message))
            self.chat_pane.composer.show_message(replacement)

    def _begin_edit(self, edit: MessageEdit) -> None:
        def on_dismissed(_: object) -> None:
            if self.active_edit is edit:
                self._end_edit(edit)

        self.active_edit = edit
        choice_future = self.chat_pane.banner.show_prompt(
            "You are changing an earlier message. Its old version is kept.", "Cancel"
        )
        choice_future.add_done_callback(on_dismissed)

    def _end_edit(self, edit: MessageEdit) -> None:
        self.active_edit = None
        self.chat_pane.composer.show_message(edit.unsent_message)

    async def send_edited_message(self) -> None:
        assert self.active_edit
        # Copy the edit, so that the identity check in the banner's callback does not end it.
        edit = self.active_edit = MessageEdit(*self.active_edit)
        self.chat_pane.banner.dismiss_prompt()
        is_sent = await self.send_replacement(edit.message_index, self.chat_pane.composer.message)
        if self.active_edit is edit and is_sent:
            self._end_edit(edit)
        elif self.active_edit is edit and self.chat_pane.banner.isHidden():
            self._begin_edit(edit)
        elif self.active_edit is edit:  # The banner shows the error, and the composer keeps both messages.
            self.active_edit = None
            self.chat_pane.composer.add_message(
                UserMessage(f"\n\n{edit.unsent_message.text}".rstrip(), edit.unsent_message.attachments)
            )

    async def send_replacement(self, message_index: int, message: UserMessage, model: str = "") -> bool:
        """Branch before `message_index` and send `message` there. Return whether it was sent."""
        if not await self._switch_branch(self.service.find_target_before(message_index)):
            return False
        self.chat_pane.session.model = model or self.chat_pane.session.model
        is_sent = self.chat_pane.send_message(message)
        self.chat_pane.timeline.versions = self.service.get_versions()
        return is_sent

    def find_turn_start(self, message_index: int) -> tuple[int, UserMessage]:
        return find_turn_start(self.chat_pane.session.history.messages, message_index)

    async def switch_version(self, message_index: int, offset: int) -> None:
        await self._switch_branch(self.service.find_sibling_target(message_index, offset))

    async def navigate_to_message(self, message_id: int) -> int | None:
        """Switch to the branch that contains `message_id`, and return the message's index, or None on failure."""
        message_index, target = self.service.locate_message(message_id)
        if target and not await self._switch_branch(target):
            return None
        return message_index

    async def _switch_branch(self, target: BranchTarget) -> bool:
        if self.active_edit:  # Its `message_index` would refer to a different message on the target branch.
            self.chat_pane.banner.dismiss_prompt()
        try:
            is_switched = await self.service.switch_branch(target, BannerPrompts(self.chat_pane))
        except ChatError as error:
            self.chat_pane.banner.show_prompt(str(error))
            return False
        if is_switched:
            self.chat_pane.reload_transcript()
        return is_switched


class BannerPrompts:
    """Implements `BranchPrompts` with the chat pane's banner."""

    def __init__(self, chat_pane: BranchHost) -> None:
        self._chat_pane = chat_pane

    async def confirm_stop(self) -> bool:
        return bool(await self._chat_pane.banner.show_prompt("This chat is still running.", STOP_CHOICE))

    async def choose_undo(self, action_titles: Sequence[str]) -> UndoChoice:
        titles = "; ".join(action_titles[:3]) + ("; and more" if len(action_titles) > 3 else "")
        question = f"The version that you are leaving changed things: {titles}."
        choices: dict[str, UndoChoice] = {UNDO_CHOICE: "undo", KEEP_CHOICE: "keep"}
        return choices.get(await self._chat_pane.banner.show_prompt(question, *choices), "cancel")

    async def report_undo(self, conflicts: Sequence[str]) -> None:
        await self._chat_pane.report_undo(conflicts)

    def is_shown(self, session: Session) -> bool:
        return session is self._chat_pane.session
