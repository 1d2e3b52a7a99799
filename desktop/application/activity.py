"""The journal's recent actions across all chats, grouped by the turn that performed them."""

from dataclasses import dataclass
from functools import cache

from desktop.application.assistant import Assistant
from desktop.application.files import LocatedFile, locate_action_files
from desktop.common.threads import run_in_thread
from desktop.store.chats import ChatRecord
from desktop.tools.changes.journal import JournalAction as JournalAction
from desktop.tools.changes.redo import RedoStore

MAX_SEARCHED_ACTIONS = 20_000


@dataclass(frozen=True)
class ActivityEntry:
    action: JournalAction
    is_undoable: bool  # whether its kind has an undo handler
    is_redoable: bool


@dataclass(frozen=True)
class ActivityJob:
    """The actions of one turn, newest first."""

    chat: ChatRecord | None  # None if the chat was erased
    entries: list[ActivityEntry]
    files: list[LocatedFile]


@dataclass(frozen=True)
class ActivityReport:
    """The newest jobs, and the disk space that their backups use."""

    jobs: list[ActivityJob]  # newest first
    has_more: bool
    backup_bytes: int  # old file contents stored for undo
    max_backup_bytes: int


async def load_activity(assistant: Assistant, max_jobs: int, query: str = "", category: str = "") -> ActivityReport:
    """Recover any interrupted actions, then return the newest `max_jobs` jobs that have matching actions.

    An action matches if its title and its chat's title contain the words of `query`, and it is in `category`, which
    is "files", "other", "undone", or "" for all.
    """
    kit = await assistant.load_tool_services()
    journal = kit.journal
    redo_store = RedoStore(kit.files)
    get_chat = cache(assistant.chats.get_chat)

    def is_match(action: JournalAction) -> bool:
        chat = get_chat(action.chat_id) if query else None
        text = f"{action.title} {chat.title if chat else ''}".casefold()
        categories = ("", "files" if action.kind in ("files", "expired") else "other", action.state)
        return category in categories and all(word in text for word in query.casefold().split())

    def build_job(actions: list[JournalAction]) -> ActivityJob:
        entries = [
            ActivityEntry(action, action.kind in journal.undo_handlers, redo_store.can_redo(action))
            for action in actions
        ]
        return ActivityJob(get_chat(actions[0].chat_id), entries, locate_action_files(kit, actions))

    def read_journal() -> ActivityReport:
        journal.recover_interrupted_actions()
        actions_by_turn: dict[tuple[str, object], list[JournalAction]] = {}
        for action in filter(is_match, journal.list_recent_actions(MAX_SEARCHED_ACTIONS)):
            actions_by_turn.setdefault((action.chat_id, action.turn_id or action.id), []).append(action)
        return ActivityReport(
            jobs=[build_job(actions) for actions in list(actions_by_turn.values())[:max_jobs]],
            has_more=len(actions_by_turn) > max_jobs,
            backup_bytes=journal.get_backup_size(),
            max_backup_bytes=journal.max_backup_bytes,
        )

    return await run_in_thread(read_journal)
