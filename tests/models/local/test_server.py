import asyncio
import subprocess
from contextlib import suppress

import httpx2
import psutil
import pytest

from desktop.agent.messages import Reply
from desktop.agent.providers.errors import ProviderError
from desktop.settings.schema import ProviderSettings
from tests.support.app_harness import SAYSO_COMMAND, wait_until
from tests.support.model_fixtures import write_random_model


def configure_local_provider(harness, **provider):
    harness.configure_settings(
        model="here/toy", providers={"here": {"kind": "local", "params": {"max_tokens": 8}} | provider}
    )


def list_worker_processes(parent_pid=None):
    workers = []
    for child in psutil.Process(parent_pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # another child may exit meanwhile
            if "desktop.models.local.worker" in " ".join(child.cmdline()):
                workers.append(child)
    return workers


async def test_a_custom_model_answers_with_a_16k_context_window_and_stops_on_close(harness):
    write_random_model(harness.home / "模型 é.gguf")
    configure_local_provider(harness, path="~/模型 é.gguf")
    result = await harness.run_turn("hello")
    assert result.get_added_messages(Reply)[0].usage.output_tokens > 0
    model_info = (await harness.assistant.models.get_client("here/toy")).model_info
    assert model_info.context_window == 16_384
    assert model_info.supports_tools
    assert model_info.is_small
    assert model_info.has_native_calls
    (worker,) = list_worker_processes()
    await harness.close()
    assert not worker.is_running()


async def test_the_server_is_shared_listens_only_on_loopback_and_requires_its_key(harness):
    local_model = harness.assistant.models.local_model
    local_model.download.path.parent.mkdir()
    write_random_model(local_model.download.path)
    (url, key), second_result = await asyncio.gather(
        local_model.ensure_server(ProviderSettings("local")), local_model.ensure_server(ProviderSettings("local"))
    )
    (worker,) = list_worker_processes()
    assert second_result == (url, key)
    assert key not in f"{worker.cmdline()}{worker.environ()}"
    assert {connection.laddr.ip for connection in worker.net_connections()} == {"127.0.0.1"}
    props_url = url.removesuffix("/v1") + "/props"
    assert httpx2.post(f"{url}/chat/completions", json={"messages": []}).status_code == 401
    properties = httpx2.get(props_url, headers={"authorization": f"Bearer {key}"}).json()
    assert properties["default_generation_settings"]["n_ctx"] == 32_768


async def test_a_server_that_exited_is_restarted(harness):
    local_model = harness.assistant.models.local_model
    provider = ProviderSettings("local", path=str(write_random_model(harness.home / "toy.gguf")))
    await local_model.ensure_server(provider)
    (worker,) = list_worker_processes()
    worker.kill()
    await wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE and worker.num_threads() == 1)
    url, key = await local_model.ensure_server(provider)
    assert httpx2.get(f"{url}/models", headers={"authorization": f"Bearer {key}"}).json()["data"][0]["id"] == "toy"


async def test_closing_while_the_model_loads_leaves_no_process(harness):
    local_model = harness.assistant.models.local_model
    provider = ProviderSettings("local", path=str(write_random_model(harness.home / "toy.gguf")))
    startup_task = asyncio.ensure_future(local_model.ensure_server(provider))
    await wait_until(list_worker_processes)
    startup_task.cancel()
    await local_model.close()
    assert not list_worker_processes()


async def test_the_server_ends_when_sayso_is_killed(cli_harness):
    configure_local_provider(
        cli_harness, path=str(write_random_model(cli_harness.home / "toy.gguf")), params={"ignore_eos": True}
    )
    with subprocess.Popen(
        [*SAYSO_COMMAND, "run", "hello"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            (worker,) = await wait_until(lambda: list_worker_processes(process.pid))
            await wait_until(worker.net_connections)
        finally:
            process.kill()
    await wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


async def test_a_model_whose_template_has_no_tools_produces_a_notice(harness):
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    configure_local_provider(harness, path=str(write_random_model(harness.home / "toy.gguf", template)))
    assert "cannot call tools" in (await harness.run_turn("hello")).notices[0].text


@pytest.mark.parametrize(
    ("corrupt_file", "expected_error"),
    [
        (lambda path: path.unlink(), "there is no file at"),
        (lambda path: path.write_text("<html>"), "not a GGUF model"),
        (lambda path: path.write_bytes(path.read_bytes()[:-5000]), "it is damaged"),
    ],
)
async def test_an_invalid_file_is_reported_with_its_remedy(harness, corrupt_file, expected_error):
    path = write_random_model(harness.home / "toy.gguf")
    corrupt_file(path)
    with pytest.raises(ProviderError, match=f"toy.gguf could not be started: .*{expected_error}"):
        await harness.assistant.models.local_model.ensure_server(ProviderSettings("local", path=str(path)))


async def test_a_message_never_starts_the_download(harness):
    configure_local_provider(harness)
    (notice,) = (await harness.run_turn("hello")).notices
    assert "download it in Settings" in notice.text
    assert notice.remedy == "settings"
    assert not harness.assistant.models.local_model.download.path.parent.exists()


async def test_a_restarted_server_restores_the_prompt_prefix_from_disk(harness):
    configure_local_provider(harness, path=str(write_random_model(harness.home / "toy.gguf")))
    await harness.assistant.warm_up("here/toy")
    assert not harness.assistant.chats.list_chats()
    (state_path,) = harness.home.rglob("prompt-cache/*/*.bin")
    saved_time = state_path.stat().st_mtime_ns
    await harness.close()
    (reply,) = (await harness.run_turn("goodbye")).get_added_messages(Reply)
    assert reply.usage.cache_read_tokens > 0.8 * reply.usage.input_tokens
    assert state_path.stat().st_mtime_ns == saved_time

    state_path.write_bytes(b"corrupt")
    harness.new_chat()
    assert (await harness.run_turn("again")).get_added_messages(Reply)
    assert state_path.stat().st_size > 1000
