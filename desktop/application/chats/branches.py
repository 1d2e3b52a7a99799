"""Switching a chat to another branch, and optionally undoing the changes of the branch that it leaves."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from desktop.agent.messages import Message, UserMessage
from desktop.agent.session import Session
from desktop.application.assistant import Assistant
from desktop.application.chats.undo import UndoService
from desktop.store.message_tree import MessageTree, has_forks

type UndoChoice = Literal["undo", "keep", "cancel"]


class BranchTarget(NamedTuple):
    """A branch to switch to."""

    fork_position: int  # position of the first message of the current branch that the target does not share
    head_id: int | None  # id of the target's last message; None for the start of the chat


class BranchPrompts(Protocol):
    """What a branch switch needs from the front end."""

    async def confirm_stop(self) -> bool:
        """Ask whether to stop the running turn."""

    async def choose_undo(self, action_titles: Sequence[str]) -> UndoChoice:
        """Ask what to do with the changes made on the branch being left."""

    async def report_undo(self, conflicts: Sequence[str]) -> None:
        """Show the outcome of undoing those changes."""

    def is_shown(self, session: Session) -> bool:
        """Return False if the user has opened another chat meanwhile, which cancels the switch."""


class BranchService:
    """The branches of one session. A position is an index into the current branch's messages."""

    def __init__(self, assistant: Assistant, session: Session) -> None:
        self._assistant = assistant
        self._session = session

    def get_versions(self) -> dict[int, tuple[int, int]]:
        """Return (index of the current version, version count) for each position at which the chat forks."""
        return self._load_tree().get_fork_versions() if has_forks(self._assistant.database, self._session.id) else {}

    def find_target_before(self, position: int) -> BranchTarget:
        """Return the branch that ends just before `position`, so that the next message forks there."""
        return BranchTarget(position, self._load_tree().branch_ids[position - 1] if position else None)

    def find_sibling_target(self, position: int, offset: int) -> BranchTarget:
        """Return the version that is `offset` versions away from the one at `position`."""
        return BranchTarget(position, self._load_tree().find_sibling_leaf(position, offset))

    def locate_message(self, message_id: int) -> tuple[int, BranchTarget | None]:
        """Return the message's position, and the branch that contains it unless that is the current one."""
        tree = self._load_tree()
        path = tree.get_path_to(message_id)
        if message_id in tree.branch_ids:
            return len(path) - 1, None
        shared_message_count = len(set(tree.branch_ids) & set(path))
        return len(path) - 1, BranchTarget(shared_message_count, tree.find_leaf(message_id))

    async def switch_branch(self, target: BranchTarget, prompts: BranchPrompts) -> bool:
        """Return False if the user cancelled. Raises ChatError if the chat is running elsewhere."""
        session = self._session
        if session.is_running:
            if not await prompts.confirm_stop():
                return False
            session.stop_turn()
            await session.wait_until_finished()
        abandoned_messages = session.history.messages[target.fork_position :]
        if actions := await UndoService(self._assistant, session.id).find_applied_actions(abandoned_messages):
            choice = await prompts.choose_undo([action.title for action in actions])
            if choice == "cancel":
                return False
            if choice == "undo":
                await prompts.report_undo(await self._assistant.undo_actions(actions))
        if not prompts.is_shown(session):
            return False
        self._assistant.switch_branch(session, target.head_id)
        return True

    def _load_tree(self) -> MessageTree:
        return MessageTree(self._assistant.database, self._session.id)


def find_turn_start(messages: Sequence[Message], position: int) -> tuple[int, UserMessage]:
    """Return the last user message at or before `position`, with its position."""
    for index in range(position, -1, -1):
        if isinstance(message := messages[index], UserMessage):
            return index, message
    raise ValueError(f"There is no UserMessage at or before position {position}")
