"""The interface of a capability: a `Toolbox` subclass, which is built from a `Kit` and listed in `TOOLBOXES`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal
lazy from difflib import get_close_matches

from desktop.agent.approval.previews import FormField
from desktop.agent.history import History, HistoryView
from desktop.agent.messages import ContextMessage, UserMessage
from desktop.agent.tool import Tool
from desktop.settings.file import SettingsFile
from desktop.settings.secret_kinds import SecretKind
from desktop.settings.secret_store import SecretStore
from desktop.settings.section import SettingsSection
from desktop.store.chats import ChatStore
from desktop.store.grants import GrantStore
from desktop.tools.model_access import ModelAccess

if TYPE_CHECKING:  # `dataclass` evaluates annotations, which would resolve a lazy import
    from desktop.tools.changes.executor import FileChanges
    from desktop.tools.changes.journal import Journal
    from desktop.tools.disk.paths import Paths


@dataclass(frozen=True)
class Kit:
    """The shared services that every toolbox receives."""

    settings: SettingsFile
    secret_store: SecretStore
    data_directory: Path  # Sayso's own directory, which the file tools refuse to access
    paths: Paths
    journal: Journal
    files: FileChanges
    chats: ChatStore
    grants: GrantStore
    models: ModelAccess  # for requests outside the conversation
    toolboxes: list[Toolbox] = field(default_factory=list, repr=False, compare=False)  # filled as they are loaded

    def find_toolboxes[T](self, toolbox_type: type[T]) -> list[T]:
        """Return the loaded toolboxes that are instances of `toolbox_type`. It is incomplete in `Toolbox.__init__`."""
        return [toolbox for toolbox in self.toolboxes if isinstance(toolbox, toolbox_type)]


@dataclass(frozen=True)
class DiagnosticResult:
    """One line of `sayso doctor`."""

    subject: str
    is_ok: bool
    message: str  # for a failure, the cause and the remedy


def build_unknown_tool_finding(settings_key: str, tool_name: str, known_names: Iterable[str]) -> DiagnosticResult:
    """Report a misspelled name in `settings_key`, which leaves a tool enabled that the user meant to disable."""
    matches = get_close_matches(tool_name, known_names, 1)
    advice = f"Did you mean {matches[0]}?" if matches else "Correct it, or remove it."
    return DiagnosticResult(settings_key, False, f"No tool is named {tool_name}, so it switches nothing off. {advice}")


@dataclass(frozen=True)
class Shortcut:
    """Something that the composer offers: a slash command, or an entry in the attach menu."""

    kind: Literal["command", "attachment"]
    name: str
    description: str
    # Receives the values of `fields`, and may raise ToolError.
    build_message: Callable[[Mapping[str, str]], Awaitable[UserMessage]]
    fields: tuple[FormField, ...] = ()


class Toolbox:
    """A group of tools with its settings, secrets and lifecycle hooks. Override only the methods that you need.

    It is constructed on a worker thread each time Sayso runs, so keep `__init__` fast and import large libraries
    lazily.
    """

    settings_sections: ClassVar[tuple[SettingsSection[Any], ...]] = ()  # its tables in settings.toml
    secret_kinds: ClassVar[tuple[SecretKind, ...]] = ()  # its secrets, for `sayso key`
    optional_tool_names: ClassVar[tuple[str, ...]] = ()  # tools that `tools` omits until they are set up

    def __init__(self, kit: Kit) -> None:
        self.kit = kit

    def tools(self) -> Sequence[Tool]:
        """Return the tools that the current settings enable. It is called before every step, so cache each tool."""
        return ()

    def get_instructions(self) -> str:
        """Return text for the system prompt. Changing it invalidates the provider's prompt cache."""
        return ""

    def get_shortcuts(self) -> Sequence[Shortcut]:
        return ()

    def has_tool(self, name: str) -> bool:
        """Return whether `name` is, or may become, one of its tools. `sayso doctor` checks `tools_off` with this."""
        return name in self.optional_tool_names or any(tool.name == name for tool in self.tools())

    async def before_turn(self, history: History) -> None:
        """Prepare for a turn, such as by starting a server or recovering from a crash. It runs before `tools`."""

    async def get_context_notes(self, history: HistoryView) -> Sequence[ContextMessage]:
        """Return what the model should know in this turn. This must have no side effects."""
        return ()

    async def start(self) -> None:
        """Run in the background when the window opens, and again whenever the settings change."""

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        """Return this toolbox's results for `sayso doctor`."""
        return ()

    async def close(self) -> None:
        """Stop the processes and close the connections that this toolbox started."""
