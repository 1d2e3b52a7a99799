from desktop.application.diagnostics import run_diagnostics
from desktop.tools.mail.toolbox import MailToolbox
from desktop.ui.pages.settings.diagnostics import DoctorPage
from tests.support.mcp_fixtures import FakeMcpServer, build_tool_definition
from tests.support.model_fixtures import write_random_model
from tests.support.provider_fixtures import redirect_preset as redirect_preset
from tests.support.window_driver import open_page


async def get_failure_messages(harness):
    return {result.subject: result.message for result in await run_diagnostics(harness.assistant) if not result.is_ok}


async def test_a_valid_setup_passes_without_a_model_request(harness, keyring):
    results = {result.subject: result for result in await run_diagnostics(harness.assistant)}
    for subject in ("Settings", "Keyring", "Model", "Provider anthropic", "Provider openai", "Folder ~/Documents"):
        assert results[subject].is_ok
    assert not harness.server.requests


async def test_each_failure_is_reported_with_its_remedy(harness, redirect_preset):
    harness.server.api_key = "dummy-key"
    harness.settings["providers"] |= {"off": {"base_url": redirect_preset.nowhere}, "here": {"kind": "local"}}
    harness.configure_settings(folders=["~/Gone", "~/.ssh"], fallback=["lost/model"])
    failure_messages = await get_failure_messages(harness)
    assert "Start GNOME Keyring" in failure_messages["Keyring"]
    assert "enter a valid one" in failure_messages["Provider compatible"]
    assert "the server is running" in failure_messages["Provider off"]
    assert "download it" in failure_messages["Provider here"]
    assert "lost/model" in failure_messages["Model"]
    assert "No such file" in failure_messages["Folder ~/Gone"]
    assert "out of reach" in failure_messages["Folder ~/.ssh"]


async def test_a_model_that_cannot_call_tools_fails_the_check(harness):
    path = write_random_model(
        harness.home / "toy.gguf", "{% for message in messages %}{{ message.content }}{% endfor %}"
    )
    harness.configure_settings(model="here/toy", providers={"here": {"kind": "local", "path": str(path)}})
    assert "cannot call tools" in (await get_failure_messages(harness))["Model"]


async def test_a_settings_error_is_reported_with_its_line_number(harness):
    await harness.assistant.load_tool_services()
    harness.settings_path.write_text("max_steps = 5\nmodel = oops")
    assert "line 2" in (await get_failure_messages(harness))["Settings"]


async def test_a_check_that_raises_is_reported_and_other_checks_still_run(harness, monkeypatch):
    async def raise_error():
        raise ValueError("dummy-secret")

    await harness.assistant.load_tool_services()
    monkeypatch.setattr(next(iter(harness.assistant.toolboxes)), "run_diagnostics", raise_error)
    failure_messages = await get_failure_messages(harness)
    assert "ValueError" in failure_messages["FileToolbox"]
    assert "dummy-secret" not in failure_messages["FileToolbox"]
    assert "Keyring" in failure_messages


async def test_the_page_lists_failures_first_and_can_rerun_the_checks(harness):
    harness.configure_settings(folders=["~/Later"])
    async with open_page(harness, DoctorPage) as ui:
        await ui.wait_for_text("Provider openai")
        assert ui.text.index("Folder ~/Later") < ui.text.index("Provider openai")
        (harness.home / "Later").mkdir()
        await ui.click("Check again")
        await ui.wait_for_text("It can be read.")


async def test_an_unknown_name_in_tools_off_fails_the_check(harness):
    server = FakeMcpServer(harness.home, tools=[build_tool_definition("read"), build_tool_definition("erase")]).config
    harness.configure_settings(
        tools_off=["think", "send_mail", "web_search", "run_shell", "use_skill", "q__read", "off__any", "webfetch"],
        mcp={"q": server | {"tools_off": ["read", "q__erase"]}, "off": server | {"enabled": False}},
    )
    assert [
        (result.subject, result.message)
        for result in await run_diagnostics(harness.assistant)
        if "tools_off" in result.subject
    ] == [
        ("mcp.q.tools_off", "No tool is named q__erase, so it switches nothing off. Did you mean erase?"),
        ("tools_off", "No tool is named webfetch, so it switches nothing off. Did you mean web_fetch?"),
    ]


async def test_every_mail_tool_can_be_disabled_before_an_account_exists(harness):
    toolbox = await harness.assistant.get_toolbox(MailToolbox)
    assert {tool.name for tool in toolbox._tools} == set(MailToolbox.optional_tool_names)
