"""Queries a server for a model's real context window and its support for tools and images."""

import asyncio
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from desktop.agent.messages import JsonObject
from desktop.agent.model_info import ModelInfo
from desktop.agent.providers.wire import Wire, parse_token_count

OLLAMA_DEFAULT_CONTEXT_WINDOW = 4096
MODEL_LOAD_TIMEOUT_SECONDS = 300
_CONTEXT_WINDOW_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")
# The `owned_by` values that llama.cpp, Ollama and LM Studio report.
_SELF_HOSTED_OWNERS = ("llamacpp", "library", "organization_owner")


async def probe_model_info(wire: Wire, models_path: str, load_model: bool) -> ModelInfo:
    """Query the model list at `models_path` and any server-specific endpoints for `wire.model`.

    If `load_model` is true, Ollama or LM Studio is asked to load the model first.
    """
    entry = _find_model_entry((await wire.probe_url(models_path)).get("data"), "id", wire.model)
    root_url = wire.endpoint.base_url.rstrip("/").removesuffix("/v1")
    context_window = next(
        filter(None, (parse_token_count(entry.get(key)) for key in _CONTEXT_WINDOW_KEYS)),
        _get_nested_count(entry, "meta", "n_ctx"),
    )
    # A hosted service has no other endpoints to query.
    if entry.get("owned_by") not in _SELF_HOSTED_OWNERS and root_url.startswith("https:"):
        parameters = entry.get("supported_parameters")
        input_modalities = _get_nested_value(entry, "architecture", "input_modalities")
        return ModelInfo(
            context_window,
            supports_tools=not parameters or "tools" in parameters,
            supports_images=not input_modalities or "image" in input_modalities,
        )

    llama_properties, ollama_listing, lm_studio_listing = await asyncio.gather(
        wire.probe_url(f"{root_url}/props?model={quote(wire.model)}"),
        wire.probe_url(f"{root_url}/api/ps"),
        wire.probe_url(f"{root_url}/api/v1/models"),
    )
    if "default_generation_settings" in llama_properties or "chat_template_caps" in llama_properties:
        # If the chat template does not support tools, llama.cpp silently drops them.
        supports_tools = _get_nested_value(llama_properties, "chat_template_caps", "supports_tools")
        supports_calls = _get_nested_value(llama_properties, "chat_template_caps", "supports_tool_calls")
        supports_vision = _get_nested_value(llama_properties, "modalities", "vision")
        context_window = _get_nested_count(llama_properties, "default_generation_settings", "n_ctx") or context_window
        return ModelInfo(
            context_window,
            supports_tools=supports_tools is not False,
            supports_images=bool(supports_vision),
            has_native_calls=supports_calls is not False,
            is_estimated=not context_window,
        )
    if isinstance(ollama_listing.get("models"), list):
        return await _probe_ollama(wire, root_url, ollama_listing, load_model=load_model)
    if model := _find_model_entry(lm_studio_listing.get("models"), "key", wire.model):
        if load_model and not model.get("loaded_instances"):
            await wire.probe_url(f"{root_url}/api/v1/models/load", {"model": wire.model}, MODEL_LOAD_TIMEOUT_SECONDS)
            lm_studio_listing = await wire.probe_url(f"{root_url}/api/v1/models")
            model = _find_model_entry(lm_studio_listing.get("models"), "key", wire.model)
        context_window = _get_nested_count(
            next(iter(model.get("loaded_instances") or ()), {}), "config", "context_length"
        )
        return ModelInfo(
            context_window,
            supports_images=_get_nested_value(model, "capabilities", "vision") is not False,
            is_estimated=not context_window,
        )
    return ModelInfo(context_window)


async def _probe_ollama(wire: Wire, root_url: str, running_models: JsonObject, *, load_model: bool) -> ModelInfo:
    """Query Ollama, which reports the context window only of a loaded model and silently truncates longer prompts."""

    def find_running_model() -> JsonObject:
        return _find_model_entry(running_models.get("models"), "name", wire.model, f"{wire.model}:latest")

    details = await wire.probe_url(f"{root_url}/api/show", {"model": wire.model})
    is_cloud_model = bool(details.get("remote_host")) or wire.model.endswith((":cloud", "-cloud"))
    if load_model and not is_cloud_model and not find_running_model():
        body = {"model": wire.model, "stream": False}  # without a prompt, this only loads the model
        await wire.probe_url(f"{root_url}/api/generate", body, MODEL_LOAD_TIMEOUT_SECONDS)
        running_models = await wire.probe_url(f"{root_url}/api/ps")
    capabilities = details.get("capabilities") or ["tools", "vision"]
    info = ModelInfo(supports_tools="tools" in capabilities, supports_images="vision" in capabilities)
    if is_cloud_model:  # it runs at its maximum, and is never listed as loaded
        properties = details.get("model_info") or {}
        lengths = (parse_token_count(value) for key, value in properties.items() if key.endswith(".context_length"))
        return replace(info, context_window=next(lengths, None))
    context_window = _get_nested_count(find_running_model(), "context_length")
    return replace(
        info, context_window=context_window or OLLAMA_DEFAULT_CONTEXT_WINDOW, is_estimated=not context_window
    )


def _find_model_entry(entries: Any, key: str, *names: str) -> JsonObject:
    entries = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    # A llama.cpp server has one model, and accepts any name for it.
    default_entry = entries[0] if len(entries) == 1 and "meta" in entries[0] else {}
    return next((entry for entry in entries if str(entry.get(key)).removeprefix("models/") in names), default_entry)


def _get_nested_count(value: Any, *keys: str) -> int | None:
    return parse_token_count(_get_nested_value(value, *keys))


def _get_nested_value(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
