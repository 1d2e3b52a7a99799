"""Adding, changing and removing a provider while keeping its API key consistent with its settings."""

import asyncio
import dataclasses
import itertools
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from desktop.agent.model_info import ModelRef
from desktop.agent.providers.errors import ProviderError
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.models.registry import ADDRESS_PLACEHOLDER, load_presets
from desktop.settings.errors import InvalidSettingError
from desktop.settings.schema import ProviderSettings, Settings
from desktop.settings.secret_addresses import get_provider_address
from desktop.settings.secret_store import KeyringError, NoKeyringError


def format_model_count(models: Sequence[str]) -> str:
    return "1 model" if len(models) == 1 else f"{len(models):,} models"


def find_unused_name(settings: Settings, base_name: str) -> str:
    """Return `base_name`, with a numeric suffix if a provider already has that name."""
    names = itertools.chain([base_name], (f"{base_name}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in settings.providers)


def list_configured_models(settings: Settings) -> list[str]:
    """Return every model that `settings` names, as "provider/model", without duplicates."""
    provider_models = [f"{name}/{model}" for name, provider in settings.providers.items() for model in provider.models]
    return list(dict.fromkeys(filter(None, [*provider_models, settings.model, *settings.fallback])))


def parse_base_url(text: str) -> str:
    """Return the base URL in the user's input `text`. Raise InvalidSettingError if it contains credentials."""
    address = text.strip().removesuffix("/chat/completions")  # server manuals often give the full endpoint
    authority = address.partition("//")[2].partition("/")[0]
    if "@" in authority:
        raise InvalidSettingError("base_url", "must not hold a password, since it is saved in a file: use the key")
    if ADDRESS_PLACEHOLDER in address:
        raise InvalidSettingError(
            "base_url", f"still has “{ADDRESS_PLACEHOLDER}…” in it: put your own name for that part"
        )
    return address


def parse_headers(text: str) -> dict[str, str]:
    """Parse `text`, which has one "Name: value" header on each line."""
    lines = [line.partition(":") for line in text.splitlines() if line.strip()]
    if not all(colon and len(name.split()) == 1 for name, colon, _ in lines):
        raise InvalidSettingError("headers", "must be lines such as X-Title: Sayso")
    return {name.strip(): value.strip() for name, _, value in lines}


def is_same_endpoint(old: ProviderSettings | None, new: ProviderSettings) -> bool:
    """Return True if a key saved for `old` may be sent to `new`. With no base URL, `kind` decides the address."""
    return old is not None and get_provider_address(old) == get_provider_address(new)


async def list_models(assistant: Assistant, name: str, provider: ProviderSettings, key: str) -> list[str]:
    """List the models of `provider` using `key`. An empty `key` uses the saved key if the address is unchanged."""
    saved_provider = assistant.settings.current.providers.get(name)
    if not key and is_same_endpoint(saved_provider, provider):
        return await assistant.models.list_models(name, provider)
    return await assistant.models.list_models(name, provider, key)


async def save_provider(
    assistant: Assistant, name: str, provider: ProviderSettings, key: str = "", *, in_memory_only: bool = False
) -> None:
    """Save `provider` and its `key`. Raise KeyringError, ProviderError or SettingsError on failure.

    An empty `key` keeps the saved key unless the address has changed. The old key is deleted before the address changes
    and the new key is stored afterwards, so that neither can be sent to the wrong server.
    """
    old = assistant.settings.load_settings().providers.get(name)
    secret_name = f"provider/{name}"
    if key and not in_memory_only:
        await assistant.secret_store.check_backend()
    if provider.kind != "local" and not is_same_endpoint(old, provider):
        try:
            await assistant.secret_store.delete_secret(secret_name)
        except KeyringError as error:
            if old and not isinstance(error, NoKeyringError):
                raise ProviderError(f"The address cannot change until its old key is deleted. {error}") from None

    async def write_settings_and_key() -> None:
        try:
            await run_in_thread(assistant.settings.update_settings, _diff_provider_settings(name, old, provider))
            if key and in_memory_only:
                assistant.secret_store.store_in_memory(secret_name, key, get_provider_address(provider))
            elif key:
                await assistant.secret_store.set_secret(secret_name, key, get_provider_address(provider))
        finally:
            assistant.models.invalidate_clients()

    await asyncio.shield(write_settings_and_key())  # leaving the form must not save the provider without its key


async def remove_provider(assistant: Assistant, name: str) -> None:
    """Remove the provider `name`. Its key is deleted first, so that a later provider of that name cannot inherit it."""
    settings = assistant.settings.load_settings()
    if name in settings.providers and settings.providers[name].kind != "local":
        with suppress(NoKeyringError):
            await assistant.secret_store.delete_secret(f"provider/{name}")
    remaining_models = [model for model in list_configured_models(settings) if ModelRef.parse(model).provider != name]
    changes: dict[tuple[str, ...], Any] = {
        ("providers", name): None,
        ("model",): settings.model if settings.model in remaining_models else next(iter(remaining_models), None),
        ("fallback",): [model for model in settings.fallback if model in remaining_models] or None,
    }
    try:
        await run_in_thread(assistant.settings.update_settings, changes)
    finally:  # the write continues if this task is cancelled
        assistant.models.invalidate_clients()


async def discover_local_servers(assistant: Assistant) -> dict[str, list[str]]:
    """Return the chat models, by preset name, of each keyless preset whose server is running on this computer."""

    async def probe_server(name: str, base_url: str) -> list[str] | None:
        address = urlsplit(base_url)
        try:
            # Test the TCP port first (1 s timeout), so that the SDK is imported only if a server is listening.
            await run_in_thread(lambda: socket.create_connection((address.hostname, address.port or 80), 1).close())
            models = await assistant.models.list_models(name, ProviderSettings(base_url=base_url), "")
        except OSError, ProviderError:
            return None
        return [model for model in models if "embed" not in model.lower()]

    base_urls = {name: preset.base_url for name, preset in load_presets().items() if not preset.keys}
    model_lists = await asyncio.gather(*(probe_server(name, base_url) for name, base_url in base_urls.items()))
    return {name: models for name, models in zip(base_urls, model_lists, strict=True) if models is not None}


def _diff_provider_settings(
    name: str, old: ProviderSettings | None, new: ProviderSettings
) -> dict[tuple[str, ...], Any]:
    """Return only the keys that differ between `old` and `new`, which preserves the user's comments on the others."""
    # "local" is the only kind with no required key, so it supplies the defaults.
    old_values = dataclasses.asdict(old or ProviderSettings("local"))
    changes: dict[tuple[str, ...], Any] = {} if old else {("providers", name, "kind"): new.kind}
    for key, value in dataclasses.asdict(new).items():
        if value != old_values[key]:
            changes["providers", name, key] = value or None
    return changes
