"""The composition root: builds providers, tools and sessions from the settings, for the window and the terminal."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from desktop.agent.events import ApprovalRequested, Event, MessageAdded, Reason, TurnFinished
from desktop.agent.history import History
from desktop.agent.messages import Attachment, generate_id
from desktop.agent.model_info import ModelRef
from desktop.agent.providers.errors import ProviderError
from desktop.agent.session import ChatError, Session
from desktop.common.directories import get_app_directories
from desktop.common.threads import pause_gc_for_import, run_in_thread
from desktop.models.registry import ModelRegistry
from desktop.settings.file import SettingsError, SettingsFile
from desktop.settings.projects import bind_active_project, list_readable_folders
from desktop.settings.secret_store import SecretStore
from desktop.store.chats import ChatStore
from desktop.store.database import Database, StoreError
from desktop.store.grants import GrantStore
from desktop.store.migrations import MIGRATIONS
from desktop.store.ui_state import UiStateStore
from desktop.tools.registry import ToolboxRegistry, iter_settings_sections
lazy from desktop.application.turns.runner import TurnRunner
lazy from desktop.tools.changes.journal import JournalAction
lazy from desktop.tools.changes.redo import RedoStore
lazy from desktop.tools.files.attachments import attach_bytes, attach_file
lazy from desktop.tools.toolbox import Kit, Toolbox


class Assistant:
    """Owns the settings, stores, model clients, toolboxes and open sessions of one process."""

    def __init__(self) -> None:
        """Create only what the window's first paint needs. `load_tool_services` creates the rest."""
        config_directory, self.data_directory = get_app_directories()
        self.settings = SettingsFile(config_directory / "settings.toml", iter_settings_sections)
        self.secret_store = SecretStore()
        self.database = Database(self.data_directory / "chats.db", MIGRATIONS)
        self.chats = ChatStore(self.database)
        self.grants = GrantStore(self.database)
        self.ui_state = UiStateStore(self.database)
        self.models = ModelRegistry(self.settings, self.secret_store, self.data_directory)
        self.sessions: dict[str, Session] = {}
        self._retain_counts: Counter[str] = Counter()  # by chat id
        self.listeners: list[Callable[[Session, Event], None]] = []  # receive the events of every session
        self.toolboxes = ToolboxRegistry()
        self._kit_future: asyncio.Future[Kit] | None = None
        # By chat id: the head message id when this process last loaded or ran the chat.
        self._head_ids: dict[str, int | None] = {}

    async def load_tool_services(self) -> Kit:
        """Load the toolboxes and their shared services once, on a worker thread."""
        # A failed load is retried, because its cause, such as a full disk, may be temporary.
        if not self._kit_future or (self._kit_future.done() and self._kit_future.exception()):
            self._kit_future = asyncio.ensure_future(run_in_thread(self._build_tool_services))
        return await asyncio.shield(self._kit_future)

    async def get_toolbox[T: Toolbox](self, toolbox_type: type[T]) -> T:
        await self.load_tool_services()
        return self.toolboxes.get_toolbox(toolbox_type)

    async def warm_up(self, model: str) -> None:
        """Load the tools and the client for `model` in advance, so that the first message does not wait for them."""
        kit = await self.load_tool_services()
        with suppress(ProviderError):  # the error is reported when the user sends a message
            if (await self.models.get_client(model)).model_info.is_small:
                session = Session(generate_id(), self._run_turn, self._acquire_lock, lambda session, event: None)
                session.model = model
                await TurnRunner(session, kit, self.toolboxes, self.models).prepare_prefix()

    async def start_toolboxes(self) -> None:
        await self.load_tool_services()
        await self.toolboxes.call_hook(lambda toolbox: toolbox.start())

    def open_session(self, chat_id: str | None = None) -> Session:
        """Return the session for `chat_id`, or a new one if it is None. A new chat is stored with its first message."""
        if chat_id in self.sessions:
            session = self.sessions[chat_id]
            if not session.is_running:
                self._refresh_history(session.history)
            return session
        chat_record = self.chats.get_chat(chat_id) if chat_id else None
        if chat_id and not chat_record:
            raise ChatError(f"There is no chat with the id {chat_id}.")
        session = Session(chat_id or generate_id(), self._run_turn, self._acquire_lock, self._persist_event)
        session.history.flush = partial(self.chats.flush, session.id)
        session.model = self.settings.current.model
        session.project = chat_record.project if chat_record else ""
        if chat_record and ModelRef.parse(chat_record.model).provider in self.settings.current.providers:
            session.model = chat_record.model
        self._refresh_history(session.history)
        session.listeners.append(partial(self._notify_listeners, session))
        self.sessions[session.id] = session
        return session

    def switch_branch(self, session: Session, head_id: int | None) -> None:
        """Switch `session` to the branch that ends at the stored message `head_id`. The next message forks there."""
        if session.is_running:
            raise ChatError("This chat is still running. Stop it first.")
        with self.chats.lock_chat(session.id):
            self.chats.update_chat(session.id, head=head_id, waiting=False)
            session.history.replace_messages(self.chats.load_messages(session.id))
            self._head_ids[session.id] = head_id

    def retain_session(self, session: Session) -> None:
        """Keep `session` in memory until a matching call to `release_session`."""
        self._retain_counts[session.id] += 1

    def release_session(self, session: Session) -> None:
        """Balance one `retain_session` call. The last release removes `session` from memory unless it is running."""
        self._retain_counts -= Counter([session.id])  # Subtraction also deletes a count that reaches zero.
        if not session.is_running and session.id not in self._retain_counts:
            self.sessions.pop(session.id, None)
            self._head_ids.pop(session.id, None)

    async def load_attachments(self, name: str, data: bytes | None = None) -> tuple[Attachment, ...]:
        """Load the file at the path `name`, or the pasted bytes `data`. Raise ToolError if they cannot be read."""
        paths = (await self.load_tool_services()).paths

        def read_attachments() -> tuple[Attachment, ...]:
            return attach_file(paths, name) if data is None else attach_bytes(name, data)

        return await run_in_thread(read_attachments)

    async def undo_actions(self, actions: Sequence[JournalAction]) -> list[str]:
        """Undo `actions`, and return one user-facing sentence for each change that could not be undone."""
        files = (await self.load_tool_services()).files
        return await run_in_thread(lambda: RedoStore(files).undo_actions(actions))

    async def redo_actions(self, actions: Sequence[JournalAction]) -> list[str]:
        """Redo the undone file changes among `actions`, and return a user-facing sentence if one conflicts."""
        files = (await self.load_tool_services()).files
        return await run_in_thread(lambda: RedoStore(files).redo_actions(actions))

    async def suspend_sessions(self) -> None:
        await asyncio.gather(*(session.suspend_turn() for session in self.sessions.values()))

    async def close(self) -> None:
        await self.suspend_sessions()
        if self._kit_future:
            with suppress(StoreError):
                kit = await self._kit_future
                await self.toolboxes.call_hook(lambda toolbox: toolbox.close())
                kit.journal.database.close()
        await self.models.close()
        await run_in_thread(self.database.close)  # closing commits the queued writes

    def _build_tool_services(self) -> Kit:
        with pause_gc_for_import():
            import filelock  # noqa: F401  (preloaded, so that the first turn does not import it on the UI thread)

            import desktop.application.turns.runner  # noqa: F401
            from desktop.application.turns.isolated_model import SessionModelAccess
            from desktop.tools.changes.executor import FileChanges
            from desktop.tools.changes.journal import Journal
            from desktop.tools.disk.paths import Paths
            from desktop.tools.toolbox import Kit

            protected_paths = [self.settings.path, *get_app_directories()]
            paths = Paths(lambda: list_readable_folders(self.settings.current), protected_paths)
            journal = Journal(self.data_directory)
            file_changes = FileChanges(journal, paths)
            kit = Kit(
                settings=self.settings,
                secret_store=self.secret_store,
                data_directory=self.data_directory,
                paths=paths,
                journal=journal,
                files=file_changes,
                chats=self.chats,
                grants=self.grants,
                models=SessionModelAccess(self.sessions, self.models, self.settings, self.chats, self.toolboxes),
            )
            self.toolboxes.load(kit)
        return kit

    async def _run_turn(self, session: Session) -> Reason:
        bind_active_project(lambda: session.project)
        try:
            await session.history.flush()  # the user's message is stored before it is sent
            self.settings.load_settings()
            kit = await self.load_tool_services()
            if self.toolboxes.errors:
                await run_in_thread(self.toolboxes.load, kit)
            session.model = session.model or self.settings.current.model
            return await TurnRunner(session, kit, self.toolboxes, self.models).run_turn()
        except (SettingsError, StoreError) as error:
            raise ChatError(str(error)) from None

    def _get_head_id(self, chat_id: str) -> int | None:
        chat_record = self.chats.get_chat(chat_id)
        return chat_record.head_id if chat_record else None

    def _refresh_history(self, history: History) -> None:
        """Reload `history` if the stored head has moved, for example because another process ran the chat."""
        if (head_id := self._get_head_id(history.chat_id)) != self._head_ids.get(history.chat_id):
            history.replace_messages(self.chats.load_messages(history.chat_id))
            self._head_ids[history.chat_id] = head_id

    @contextmanager
    def _acquire_lock(self, history: History) -> Iterator[None]:
        """Hold the chat's inter-process lock for one turn, with `history` up to date."""
        with self.chats.lock_chat(history.chat_id):
            self._refresh_history(history)
            try:
                yield
            finally:
                self._head_ids[history.chat_id] = self._get_head_id(history.chat_id)

    def _persist_event(self, session: Session, event: Event) -> None:
        if isinstance(event, MessageAdded):
            self.chats.append_message(session.id, event.message, session.model)
            if session.project and len(session.history.messages) == 1:  # the first message creates the chat
                self.chats.update_chat(session.id, project=session.project)
        elif isinstance(event, ApprovalRequested):
            self.chats.update_chat(session.id, waiting=True)
        elif isinstance(event, TurnFinished):
            self.chats.update_chat(session.id, waiting=bool(session.history.get_pending_calls()))

    def _notify_listeners(self, session: Session, event: Event) -> None:
        for listener in self.listeners:
            listener(session, event)
