"""Creating and caching the provider client for each model named in the settings."""

import asyncio
import pkgutil
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING
lazy from pathlib import Path

from desktop import get_resource_path
from desktop.agent.model_info import ModelRef
from desktop.agent.providers.errors import ProviderError
from desktop.common.http import ProxyConfigError
from desktop.common.threads import pause_gc_for_import, run_in_thread
from desktop.models.local import LocalModel
from desktop.settings.file import SettingsFile
from desktop.settings.schema import ProviderSettings
from desktop.settings.secret_addresses import get_provider_address
from desktop.settings.secret_store import KeyringError, NoKeyringError, SecretStore

if TYPE_CHECKING:
    from desktop.agent.providers.wire import Wire

ADDRESS_PLACEHOLDER = "YOUR-"  # in a preset's address, it starts a part that differs for each account
WIRE_CLASSES = {
    "anthropic": "desktop.agent.providers.anthropic:Anthropic",
    "openai": "desktop.agent.providers.responses:Responses",
    "openai-compatible": "desktop.agent.providers.llama.wires:CompatibleChat",
    "local": "desktop.agent.providers.llama.wires:BuiltInChat",
}


@dataclass(frozen=True)
class ProviderPreset:
    """The defaults for a well-known provider, from `providers.toml`."""

    label: str
    kind: str = "openai-compatible"
    base_url: str = ""
    keys: str = ""  # URL of the page that issues API keys; empty if the server needs no key
    model: str = ""  # id of the initially selected model


@cache
def load_presets() -> dict[str, ProviderPreset]:
    return {
        name: ProviderPreset(**table)
        for name, table in tomllib.loads(get_resource_path("providers.toml").read_text("utf-8")).items()
    }


@dataclass(frozen=True)
class _CachedClient:
    provider_settings: ProviderSettings
    wire_future: asyncio.Future[Wire]


def get_provider_label(name: str) -> str:
    """Return the display name of the provider `name`: "openai" gives "OpenAI", and "work" gives "Work"."""
    return load_presets()[name].label if name in load_presets() else name[:1].upper() + name[1:]


class ModelRegistry:
    """Owns the provider clients and the built-in local model."""

    def __init__(self, settings: SettingsFile, secret_store: SecretStore, data_directory: Path) -> None:
        self.settings = settings
        self.secret_store = secret_store
        self.local_model = LocalModel(data_directory)
        self._cached_clients: dict[str, _CachedClient] = {}
        self._wires: list[Wire] = []
        self.keyring_error_message = ""  # the keyring error that left a custom server without its key

    async def get_client(self, name: str) -> Wire:
        """Return the client for `name` ("provider/model"). It is cached until the provider's settings change."""
        model = ModelRef.parse(name)
        if not model.model_id:
            raise ProviderError("No model is chosen yet: add a provider in Settings.", remedy="settings")
        if not (provider := self.settings.current.providers.get(model.provider)):
            raise ProviderError(f"There is no provider named {model.provider}: choose another model.", remedy="model")
        entry = self._cached_clients.get(name)
        if (
            not entry
            or entry.provider_settings != provider
            or (entry.wire_future.done() and entry.wire_future.exception())
        ):
            entry = _CachedClient(provider, asyncio.ensure_future(self._open_client(model, provider)))
            self._cached_clients[name] = entry
            # Retrieve the exception, so that asyncio does not log it if every caller was cancelled.
            entry.wire_future.add_done_callback(lambda future: future.cancelled() or future.exception())
        # Cancelling one caller must not cancel a connection that others await.
        return await asyncio.shield(entry.wire_future)

    async def get_loaded_client(self, name: str) -> Wire:
        """Like `get_client`, but may make the server load the model, to learn its actual context window."""
        wire = await self.get_client(name)
        if wire.model_info.is_estimated and (entry := self._cached_clients.get(name)):
            await self._update_model_info(wire, entry.provider_settings, load_model=True)
        return wire

    def invalidate_clients(self) -> None:
        """Clear the client cache. Call this when an API key may have changed."""
        self._cached_clients.clear()

    async def list_models(self, name: str, provider: ProviderSettings, key: str | None = None) -> list[str]:
        """Return the model ids of `provider`. This also tests `key`, or the saved key if `key` is None."""
        wire = await self._create_client(name, provider, model_id="", key=key)
        try:
            return await wire.list_models()
        finally:
            await wire.close()

    async def close(self) -> None:
        for entry in self._cached_clients.values():
            entry.wire_future.cancel()
        self._cached_clients.clear()
        while self._wires:
            await self._wires.pop().close()
        await self.local_model.close()

    async def _open_client(self, model: ModelRef, provider: ProviderSettings) -> Wire:
        wire = await self._create_client(model.provider, provider, model.model_id)
        self._wires.append(wire)
        await self._update_model_info(wire, provider)
        return wire

    async def _update_model_info(self, wire: Wire, provider: ProviderSettings, load_model: bool = False) -> None:
        wire.facts.report_description(await wire.fetch_model_info(load_model), provider.context_window or None)

    async def _create_client(
        self, name: str, provider: ProviderSettings, model_id: str, key: str | None = None
    ) -> Wire:
        base_url = provider.base_url
        if provider.kind == "local":
            base_url, key = await self.local_model.ensure_server(provider)
        elif key is None:
            key = await self._get_api_key(name, provider)
        if not (key.isascii() and key.isprintable()):
            raise ProviderError(
                f"The key for {get_provider_label(name)} has characters that no key has: enter it again.", "key", "key"
            )

        def build_client() -> Wire:
            with pause_gc_for_import():
                from desktop.agent.providers.wire import Endpoint

                endpoint = Endpoint(
                    name=name,
                    base_url=base_url,
                    key=key,
                    headers=provider.headers,
                    params=provider.params,
                    timeout=provider.timeout,
                    label=get_provider_label(name),
                )
                wire: Wire = pkgutil.resolve_name(WIRE_CLASSES[provider.kind])(model_id, endpoint)
                return wire

        try:
            return await run_in_thread(build_client)
        except ProxyConfigError as error:
            raise ProviderError(str(error), "address") from None

    async def _get_api_key(self, name: str, provider: ProviderSettings) -> str:
        """Return the saved key. A custom server may need none, so for it a missing key or keyring error gives ""."""
        requires_key = not provider.base_url or any(
            provider.base_url == preset.base_url and preset.keys for preset in load_presets().values()
        )
        try:
            key = await self.secret_store.get_for_address(f"provider/{name}", get_provider_address(provider)) or ""
        except KeyringError as error:
            if requires_key:
                raise ProviderError(
                    f"The key for {get_provider_label(name)} could not be read. {error}", "key", "key"
                ) from None
            self.keyring_error_message = "" if isinstance(error, NoKeyringError) else str(error)
            return ""
        self.keyring_error_message = ""
        if requires_key and not key:
            remedy = f"enter it in Settings, or with `sayso key set provider/{name}`"
            raise ProviderError(f"There is no key for {get_provider_label(name)} yet: {remedy}.", "key", "key")
        return key
