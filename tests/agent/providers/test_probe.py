import pytest

from desktop.agent.messages import Reply
from desktop.agent.providers.errors import ProviderError
from tests.support.wire_fixtures import ADAPTER_CLASSES, connect_adapter

LM_STUDIO_MODEL = {"key": "test-model", "loaded_instances": [{"config": {"context_length": 9000}}]}
SERVERS = {
    "vLLM": {"/v1/models": {"data": [{"id": "test-model", "max_model_len": 9000}]}},
    "OpenRouter": {
        "/v1/models": {"data": [{"id": "a", "context_length": 1}, {"id": "test-model", "context_length": 9000}]}
    },
    "llama.cpp's list": {"/v1/models": {"data": [{"id": "a.gguf", "meta": {"n_ctx": 9000, "n_ctx_train": 99_000}}]}},
    "llama.cpp's props": {"/props": {"default_generation_settings": {"n_ctx": 9000}}},
    "Ollama": {"/api/ps": {"models": [{"name": "test-model:latest", "context_length": 9000}]}},
    "LM Studio": {"/api/ps": {"error": "Unexpected endpoint"}, "/api/v1/models": {"models": [LM_STUDIO_MODEL]}},
}


async def get_effective_context_window(harness, **provider):
    harness.settings["providers"]["compatible"] |= provider
    harness.configure_settings()
    return (await harness.run_turn("Hi", "Hello.")).get_added_messages(Reply)[0].context_window


@pytest.mark.parametrize("kind", SERVERS)
@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_each_server_is_asked_for_its_real_window(server, kind, wire_format):
    server.pages |= SERVERS[kind]
    async with connect_adapter(wire_format, server.url, "test-model") as wire:
        assert (await wire.fetch_model_info()).context_window == 9000


async def test_the_setting_counts_only_when_the_server_reports_no_window(harness):
    harness.server.pages["/v1/models"] = {"data": [{"id": "test-model", "context_length": "plenty"}]}
    assert await get_effective_context_window(harness, context_window=20_000) == 20_000
    harness.server.pages |= SERVERS["vLLM"]
    assert await get_effective_context_window(harness, context_window=30_000) == 9000


async def test_ollama_loads_the_model_to_report_its_window(harness):
    pages = harness.server.pages
    pages |= {"/api/ps": {"models": []}, "/api/generate": lambda: pages.update(SERVERS["Ollama"])}
    assert await get_effective_context_window(harness) == 9000


async def test_an_ollama_that_reports_no_window_is_assumed_to_have_its_small_default(harness):
    harness.server.pages["/api/ps"] = {"models": []}
    assert await get_effective_context_window(harness) == 4096
    assert await get_effective_context_window(harness, context_window=20_000) == 20_000


@pytest.mark.parametrize("wire_format", ADAPTER_CLASSES)
async def test_listing_the_models_tests_the_key_and_the_address(server, wire_format):
    server.api_key = "dummy-key"
    async with connect_adapter(wire_format, server.url, key="dummy-key") as wire:
        assert sorted(await wire.list_models()) == ["other-model", "test-model"]
    for url, key, remedy in (server.url, "wrong", "key"), (f"{server.url}/elsewhere", "dummy-key", "settings"):
        async with connect_adapter(wire_format, url, key=key) as wire:
            with pytest.raises(ProviderError) as error_info:
                await wire.list_models()
        assert error_info.value.remedy == remedy


async def test_a_server_with_no_models_gives_an_empty_list(server):
    server.pages["/v1/models"] = {"object": "list", "data": None}
    async with connect_adapter("chat", server.url) as wire:
        assert await wire.list_models() == []
