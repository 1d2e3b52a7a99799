"""An unscripted end-to-end test with a real window, keyring, model and mouse click."""

import pytest

from desktop.agent.messages import Reply, ToolResult
from desktop.common.threads import run_in_thread
from desktop.settings.schema import ProviderSettings
from tests.support.app_harness import SAYSO_COMMAND
from tests.support.desktop_fixtures import desktop as desktop
from tests.support.model_fixtures import real_model as real_model

MODEL_TIMEOUT_SECONDS = 900  # allows for inference on two busy cores


@pytest.mark.full
@pytest.mark.timeout(2 * MODEL_TIMEOUT_SECONDS)
async def test_a_real_model_writes_a_file_once_approve_is_clicked(harness, desktop, real_model):
    # This process serves the model, as a provider whose key the window must fetch from the keyring.
    base_url, key = await harness.assistant.models.local_model.ensure_server(ProviderSettings(**real_model))
    harness.configure_settings(
        model="real/model", providers={"real": {"base_url": base_url, "params": real_model["params"]}}
    )
    assert harness.run_cli("key", "set", "provider/real", stdin=key).returncode == 0
    path = harness.documents / "hello.txt"
    chats = harness.assistant.chats

    def load_messages():
        return chats.load_messages(chats.list_chats()[0].id)

    with desktop.run_app(SAYSO_COMMAND):
        desktop.send_message("Write a file named hello.txt with the content: hello world")
        await run_in_thread(desktop.wait_for_control, "Approve", MODEL_TIMEOUT_SECONDS)
        desktop.wait_for_text("Create ~/Documents/hello.txt")
        assert not path.exists()
        desktop.click("Approve")
        await run_in_thread(
            desktop.wait_for_node,
            lambda _: sum(isinstance(message, Reply) for message in load_messages()) > 1,
            MODEL_TIMEOUT_SECONDS,
        )
        *_, result, reply = (message for message in load_messages() if isinstance(message, Reply | ToolResult))
        assert result.status == "done"
        assert path.read_text().strip() == "hello world"
        assert not reply.calls
        desktop.wait_for_text(reply.text.split(".")[0])
