import pytest

from desktop.application.chats.projects import assign_project, move_chat
from tests.support.app_harness import DENY, MODELS, wait_until
from tests.support.model_steps import build_call
from tests.support.window_driver import open_window

PROJECT = {"folders": ["~/Clients"], "instructions": "Bill in pounds.", "model": MODELS[0]}


@pytest.fixture
def project(cli_harness):
    cli_harness.write_file("Clients/contract.txt", "The boiler contract")
    cli_harness.configure_settings(projects={"northwind": PROJECT})


async def test_a_projects_folders_instructions_and_model_apply_only_in_its_chats(project, harness):
    assign_project(harness.assistant, harness.session, "northwind")
    await harness.run_turn("Hi", "Hello.")
    await harness.restart_app()
    turn = await harness.run_tool_calls(build_call("read_file", path="contract.txt"), DENY)
    assert "boiler" in turn.results[0].content
    assert harness.server.requests[-1].format == "anthropic"
    assert "Bill in pounds." in harness.server.requests[-1].text

    harness.new_chat()
    turn = await harness.run_tool_calls(build_call("read_file", path="~/Clients/contract.txt"), DENY)
    assert turn.results[0].status == "denied"
    assert "Bill in pounds." not in harness.server.requests[-1].text


async def test_a_chat_that_is_moved_out_loses_the_folders(project, harness):
    assign_project(harness.assistant, harness.session, "northwind")
    search = build_call("find_documents", query="boiler")
    assert "contract.txt" in (await harness.run_tool_calls(search, DENY)).results[0].content
    move_chat(harness.assistant, harness.session.id, "")
    search = build_call("find_documents", query="boiler")
    assert "contract.txt" not in (await harness.run_tool_calls(search, DENY)).results[0].content


async def test_a_projects_notes_stay_in_it(project, harness):
    await harness.run_tool_calls(build_call("remember", note="Invoices are numbered"))
    assign_project(harness.assistant, harness.new_chat(), "northwind")
    await harness.run_tool_calls(build_call("remember", note="Invoices go to Ann"))
    assert (await harness.run_tool_calls(build_call("recall"))).results[0].content.count("Invoices") == 2
    harness.new_chat()
    await harness.run_turn("What about invoices?", build_call("recall"), "Done.")
    assert "are numbered" in harness.server.requests[-1].text
    assert "go to Ann" not in harness.server.requests[-1].text


def test_the_command_takes_a_project_and_names_an_unknown_one(project, cli_harness):
    cli_harness.server.enqueue_steps(build_call("read_file", path="contract.txt"), "Done.")
    assert cli_harness.run_cli("run", "Read it", "--project", "northwind").returncode == 0
    assert "boiler" in cli_harness.server.requests[-1].text
    failure = cli_harness.run_cli("run", "Read it", "--project", "southwind")
    assert failure.returncode == 1
    assert "The projects are: northwind" in failure.stderr


async def test_a_project_is_added_and_used_in_the_window(harness):
    harness.server.enqueue_steps("Hello.")
    async with open_window(harness) as ui:
        await ui.click("Projects")
        await ui.set_text("Project name", "Acme")
        await ui.click("Add project")
        await ui.set_text("Instructions for Acme", "Be brief.")
        await wait_until(lambda: harness.assistant.settings.current.projects["Acme"].instructions)
        await ui.click("New chat in Acme")
        await ui.send_message("Hi")
        await ui.wait_for_text("Hello.")
        assert "Be brief." in harness.server.requests[0].text
        assert ui.root.sidebar.chat_list.item(0).text() == "Acme"
