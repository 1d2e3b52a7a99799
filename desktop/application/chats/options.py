"""The composer's options, and the suggestions that the current settings make possible."""

from collections.abc import Mapping
from pathlib import PurePath

from desktop.agent.model_info import ModelRef
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.settings.schema import Settings
lazy from desktop.tools.web.settings import WEB_SECTION

# Maps a provider kind to the request parameter that holds the effort.
_EFFORT_PARAMETER_PATHS = {
    "anthropic": ("output_config", "effort"),
    "openai": ("reasoning", "effort"),
    "openai-compatible": ("reasoning_effort",),
}


class ChatOptions:
    """Reads and saves the options for the provider of `model`. Saving raises SettingsError or OSError."""

    def __init__(self, assistant: Assistant, model: str) -> None:
        self._settings = assistant.settings
        self._provider_name = ModelRef.parse(model).provider
        self._provider = self._settings.current.providers.get(self._provider_name)
        self._effort_path = _EFFORT_PARAMETER_PATHS.get(self._provider.kind, ()) if self._provider else ()

    def get_effort(self) -> str | None:
        """Return the effort, "" for the model's default, or None if the provider has no such parameter."""
        if not (self._provider and self._effort_path):
            return None
        value: object = self._provider.params
        for key in self._effort_path:
            value = value.get(key, "") if isinstance(value, Mapping) else ""
        return str(value)

    async def save_effort(self, effort: str) -> None:
        path = ("providers", self._provider_name, "params", *self._effort_path)
        parent = self._provider.params.get(self._effort_path[0]) if self._provider else None
        if not effort and isinstance(parent, Mapping) and set(parent) <= {"effort"}:
            path = path[:-1]  # an empty table would still be sent
        await run_in_thread(self._settings.update_settings, {path: effort or None})

    def get_web_search(self) -> bool | None:
        """Return whether the model can search the web, or None if no search is set up."""
        if self._uses_provider_search():
            return True
        settings = self._settings.current
        return "web_search" not in settings.tools_off if settings.get_section(WEB_SECTION).search else None

    async def save_web_search(self, is_enabled: bool) -> None:
        """Switch Sayso's search on, or all search off. The provider's search is enabled only beside its warning."""
        tools_off = [name for name in self._settings.current.tools_off if name != "web_search"]
        if not is_enabled and self._settings.current.get_section(WEB_SECTION).search:
            tools_off.append("web_search")
        changes: dict[tuple[str, ...], object] = {("tools_off",): tools_off or None}
        if not is_enabled and self._provider and self._uses_provider_search():
            server_tools = [name for name in self._provider.provider_tools if name != "web_search"]
            changes["providers", self._provider_name, "provider_tools"] = server_tools or None
        await run_in_thread(self._settings.update_settings, changes)

    def _uses_provider_search(self) -> bool:
        return self._provider is not None and "web_search" in self._provider.provider_tools


def list_suggestions(settings: Settings) -> list[tuple[str, str]]:
    """Return up to four (icon, prompt) pairs that need no further setup."""
    directory_names = [PurePath(directory).name for directory in settings.folders if directory.strip("~/")]
    suggestions = []
    if "Downloads" in directory_names:
        suggestions.append(("folder", "Sort my Downloads by type and year"))
    if settings.sections.get("mail"):
        suggestions.append(("mail", "What in my inbox needs an answer?"))
    if settings.sections.get("calendar"):
        suggestions.append(("clock", "What is on my calendar this week?"))
    if directory_names:
        suggestions.append(("search", f"Find duplicate files in {directory_names[0]}"))
    suggestions += [("pencil", "Help me write a letter as a Word file"), ("file", "Make a monthly budget spreadsheet")]
    return suggestions[:4]
