import asyncio
import threading

from desktop.application.provider_setup import save_provider
from desktop.settings.schema import ProviderSettings
from tests.support.app_harness import wait_until


async def test_cancelling_a_save_during_the_write_still_stores_the_key(harness, monkeypatch):
    assistant = harness.assistant
    update_settings = assistant.settings.update_settings
    started = threading.Event()
    released = threading.Event()

    def update_when_released(changes):
        started.set()
        released.wait(30)
        return update_settings(changes)

    monkeypatch.setattr(assistant.settings, "update_settings", update_when_released)
    provider = ProviderSettings(base_url=harness.server.url)
    task = asyncio.ensure_future(save_provider(assistant, "new", provider, "dummy-key", in_memory_only=True))
    await wait_until(started.is_set)
    task.cancel()
    released.set()
    stored = []
    monkeypatch.setattr(assistant.secret_store, "store_in_memory", lambda name, key, address: stored.append(key))
    assert await wait_until(lambda: stored) == ["dummy-key"]
