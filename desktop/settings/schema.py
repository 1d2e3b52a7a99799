"""The core settings, with their types and defaults. Each table validates itself and raises InvalidSettingError."""

from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from desktop.settings.errors import InvalidSettingError
from desktop.settings.section import SettingsSection

SECRET_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
SERVER_TOOLS_BY_KIND = {"anthropic": ("web_search", "web_fetch", "code_execution"), "openai": ("web_search",)}


@dataclass(frozen=True)
class ModelPrice:
    """US dollars for a million tokens. Cached tokens with no price of their own cost what other input does."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0


@dataclass(frozen=True)
class SpendingSettings:
    """Limits in US dollars, at which a turn pauses for approval. 0 means no limit."""

    chat: float = 0
    day: float = 0


@dataclass(frozen=True)
class ProviderSettings:
    """One `[providers.<name>]` table."""

    kind: Literal["anthropic", "openai", "openai-compatible", "local"] = "openai-compatible"
    base_url: str = ""
    context_window: int = 0
    path: str = ""
    models: tuple[str, ...] = ()  # offered in the model picker
    params: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    timeout: float = 0  # seconds without data after which the request is retried
    provider_tools: tuple[str, ...] = ()  # run by the provider, without approval
    prices: dict[str, ModelPrice] = field(default_factory=dict)  # by model

    def __post_init__(self) -> None:
        if self.base_url and self.kind == "local":
            raise InvalidSettingError("base_url", "cannot be set for the built-in model")
        if (self.base_url or self.kind == "openai-compatible") and not _is_http_url(self.base_url):
            raise InvalidSettingError("base_url", "must be the server's address, starting with http:// or https://")
        if any(name.lower() in SECRET_HEADERS for name in self.headers):
            raise InvalidSettingError("headers", "must not hold a key: store it in Settings or with `sayso key set`")
        if not all(text.isascii() and text.isprintable() for pair in self.headers.items() for text in pair):
            raise InvalidSettingError("headers", "may hold only plain ASCII, on one line")
        supported_tools = SERVER_TOOLS_BY_KIND.get(self.kind, ())
        if not set(self.provider_tools) <= set(supported_tools):
            raise InvalidSettingError(
                "provider_tools", f"may hold only those of this kind: {', '.join(supported_tools) or 'none'}"
            )


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return (
            url.startswith(("http://", "https://")) and url.isprintable() and bool(parts.hostname) and parts.port != 0
        )
    except ValueError:
        return False


@dataclass(frozen=True)
class ProjectSettings:
    """What applies only in the chats of one project."""

    folders: tuple[str, ...] = ()
    instructions: str = ""
    model: str = ""  # for new chats

    def __post_init__(self) -> None:
        if self.model and "/" not in self.model.strip("/"):
            raise InvalidSettingError(
                "model", 'must name the provider and then the model, as in "work/claude-sonnet-5-6"'
            )
        if not all(map(str.strip, self.folders)):  # an empty path would grant the whole home directory
            raise InvalidSettingError("folders", 'cannot hold an empty name: give a folder such as "~/Clients"')


@dataclass(frozen=True)
class Settings:
    """The whole of settings.toml."""

    model: str = ""
    fallback: tuple[str, ...] = ()
    extraction_model: str = ""  # for `extract_fields`; the chat's model if empty
    folders: tuple[str, ...] = ()
    max_steps: int = 50
    spending: SpendingSettings = field(default_factory=SpendingSettings)
    instructions: str = ""
    theme: Literal["system", "light", "dark"] = "system"
    tools_off: tuple[str, ...] = ()
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    projects: dict[str, ProjectSettings] = field(default_factory=dict)
    sections: dict[str, Any] = field(default_factory=dict)  # the capabilities' tables, by name; not a key of the file

    def get_section[T](self, section: SettingsSection[T]) -> T:
        """Return the value of a capability's `section`, or its default if the file has no such table."""
        value: T = self.sections[section.name] if section.name in self.sections else section.value_type()
        return value

    def __post_init__(self) -> None:
        if self.max_steps < 1:
            raise InvalidSettingError("max_steps", "must be at least 1")
        named_models = [("model", self.model), ("extraction_model", self.extraction_model)]
        for key, model in [
            *(pair for pair in named_models if pair[1]),
            *(("fallback", each) for each in self.fallback),
        ]:
            if "/" not in model.strip("/"):
                raise InvalidSettingError(
                    key, 'must name the provider and then the model, as in "work/claude-sonnet-5-6"'
                )
        if not all(map(str.strip, self.folders)):  # an empty path would grant the whole home directory
            raise InvalidSettingError("folders", 'cannot hold an empty name: give a folder such as "~/Documents"')
        if any("/" in name for name in self.providers):
            raise InvalidSettingError("providers", "cannot have a name with a / in it")
