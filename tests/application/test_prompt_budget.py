"""The system prompt and tool definitions are sent with every request, so they have a budget."""

from desktop.agent.context.tokens import estimate_prefix_tokens
from desktop.agent.messages import PromptConfig


async def get_prompt_config(harness):
    await harness.run_turn("Hi", "Hello.")
    regular_names = {
        tool.name for toolbox in harness.assistant.toolboxes for tool in toolbox.tools() if not tool.load_on_demand
    }
    assert regular_names <= set(harness.server.requests[0].tools)  # none was deferred to fit the context window
    return harness.session.history.find_last(PromptConfig)


async def test_the_default_prompt_fits_2000_tokens(harness):
    prompt_config = await get_prompt_config(harness)
    assert estimate_prefix_tokens(prompt_config) <= 2000


async def test_the_prompt_with_every_capability_enabled_fits_5000_tokens(harness):
    account = {"address": "me@example.org", "imap": "imaps://127.0.0.1:9", "smtp": "smtps://127.0.0.1:9"}
    harness.configure_settings(mail={"home": account}, web={"search": "searxng", "base_url": harness.server.url})
    harness.configure_settings(shell={"network": True, "unsandboxed": True})
    prompt_config = await get_prompt_config(harness)
    assert {"send_mail", "web_search"} <= {tool.name for tool in prompt_config.tools}
    assert estimate_prefix_tokens(prompt_config) <= 5000


async def test_the_tools_of_common_jobs_need_no_load_tools_call(harness):
    prompt_config = await get_prompt_config(harness)
    assert {"find_documents", "edit_cells", "append_rows", "run_python"} <= {tool.name for tool in prompt_config.tools}
