"""Discovers and loads toolboxes. A toolbox that fails does not affect the others."""

import logging
import pkgutil
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any
lazy from importlib.metadata import entry_points

from desktop.agent.session import ChatError
from desktop.settings.secret_kinds import ProviderSecretKind, SecretKind
from desktop.settings.section import SettingsSection
from desktop.tools import TOOLBOXES
lazy from desktop.agent.tool import build_schemas
lazy from desktop.tools.toolbox import Kit, Toolbox

ENTRY_POINT_GROUP = "sayso.toolboxes"

logger = logging.getLogger(__name__)


def iter_toolbox_references(hint: str = "") -> Iterator[str]:
    """Yield each toolbox as "module:Class". Those whose module name contains `hint` come first."""
    yield from sorted(TOOLBOXES, key=lambda reference: hint not in reference)
    yield from sorted(entry_point.value for entry_point in entry_points(group=ENTRY_POINT_GROUP))


def list_secret_kinds() -> list[SecretKind]:
    """Return the secret kinds of the providers and of every toolbox that can be imported."""
    kinds: list[SecretKind] = [ProviderSecretKind()]
    for reference in iter_toolbox_references():
        with suppress(Exception):  # `ToolboxRegistry.load` reports a toolbox that cannot be imported
            kinds += pkgutil.resolve_name(reference).secret_kinds
    return kinds


def iter_settings_sections(key: str) -> Iterator[SettingsSection[Any]]:
    """Yield every toolbox's settings sections, likely owners of `key` first. This is a `SectionSource`."""
    has_failed_import = False
    for reference in iter_toolbox_references(key):
        try:
            sections = pkgutil.resolve_name(reference).settings_sections
        except Exception:
            has_failed_import = True
        else:
            yield from sections
    if has_failed_import:  # the table may belong to that toolbox, and must not invalidate the whole file
        yield SettingsSection(key, dict[str, Any])


class ToolboxRegistry:
    """The loaded toolboxes, in order. `errors` maps each toolbox that failed to a message for the user."""

    def __init__(self) -> None:
        self.errors: dict[str, str] = {}
        self._toolboxes: dict[str, Toolbox] = {}

    def __iter__(self) -> Iterator[Toolbox]:
        return iter(tuple(self._toolboxes.values()))

    def load(self, kit: Kit) -> None:
        """Build each toolbox that is not loaded yet, so a later call retries those that failed. This blocks."""
        self.errors = {}
        for reference in iter_toolbox_references():
            if reference not in self._toolboxes:
                try:
                    toolbox = pkgutil.resolve_name(reference)(kit)
                    tools = toolbox.tools()  # builds the prompt's schemas here, off the event loop
                    if reference not in TOOLBOXES:  # a plugin's invalid signature must not fail a later turn
                        build_schemas(tools)
                except Exception as error:
                    self._record_error(reference, error)
                else:
                    self._toolboxes[reference] = toolbox
        kit.toolboxes[:] = self

    def get_toolbox[T: Toolbox](self, toolbox_type: type[T]) -> T:
        for toolbox in self:
            if isinstance(toolbox, toolbox_type):
                return toolbox
        raise ChatError(" ".join(self.errors.values()) or f"{toolbox_type.__name__} is not registered.")

    async def call_hook[T](self, hook: Callable[[Toolbox], Awaitable[T]]) -> list[T]:
        """Await `hook` for each toolbox in order. Only a `ChatError`, such as a full disk, reaches the caller."""
        results = []
        for reference, toolbox in tuple(self._toolboxes.items()):
            try:
                results.append(await hook(toolbox))
            except ChatError:
                raise
            except Exception as error:
                self._record_error(reference, error)
        return results

    def _record_error(self, reference: str, error: Exception) -> None:
        logger.error("The toolbox %s failed", reference, exc_info=error)
        self.errors[reference] = (
            f"The tools from {reference} are not working ({type(error).__name__}: {error}). "
            "Reinstall or remove the package that provides them."
        )
