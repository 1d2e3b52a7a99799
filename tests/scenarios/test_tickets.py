"""Import MCP servers, turn notes into 12 tickets, and fall back to another provider when rate-limited."""

import json
import re

from desktop.agent.messages import Reply
from desktop.tools.mcp.configuration.importers import get_app_config_paths
from desktop.ui.pages.connections.page import ConnectionsPage
from tests.support.app_harness import MODELS
from tests.support.mcp_fixtures import FakeMcpServer, build_tool_definition, choose_menu_entry, install_npm_package
from tests.support.model_steps import ScriptedFailure, build_call
from tests.support.window_driver import open_page

TITLES = [f"Mend the {part} on floor {floor}" for part in ("door", "lift", "light") for floor in range(4)]


async def test_twelve_tickets_take_two_approvals_with_300_tools_and_a_rate_limit(harness, request):
    ticket = build_tool_definition("create_ticket", properties={"title": {"type": "string"}}, required=["title"])
    tracker = FakeMcpServer(
        harness.home, tools=[*(build_tool_definition(f"report_{number}") for number in range(299)), ticket]
    )
    server_arguments = [
        install_npm_package("server-filesystem", request.config.outer_environment),
        str(harness.documents),
    ]
    servers = {"tracker": tracker.config, "files": {"command": "node", "args": server_arguments}}
    harness.write_file(get_app_config_paths("Claude Desktop")[0], json.dumps({"mcpServers": servers}))
    harness.write_file("Documents/notes.md", "# Walk-round\n" + "".join(f"- TODO {title}\n" for title in TITLES))
    harness.configure_settings(model=MODELS[0], fallback=[MODELS[1]])

    async with open_page(harness, ConnectionsPage) as page:
        await choose_menu_entry(page, "Import", "Claude Desktop")
        await page.click("Add and start")  # the first approval
        await page.wait_for_widget("Tools of tracker")

    def rate_limit_anthropic(model_request):
        if model_request.format != "anthropic":
            assert "tracker__" in model_request.text
            assert "tracker__create_ticket" not in model_request.tools
            return build_call("load_tools", query="create a ticket")
        harness.server.steps.appendleft(rate_limit_anthropic)
        return ScriptedFailure(429, "Rate limit reached", "rate_limit_error", {"retry-after": "600"})

    def create_tickets(model_request):
        (name,) = [name for name in model_request.tools if "ticket" in name]
        return [build_call(name, title=title) for title in re.findall(r"TODO (.*)", model_request.results[0])]

    turn = await harness.run_turn(
        "Make tickets of notes.md.",
        build_call("read_file", path="notes.md"),
        rate_limit_anthropic,
        create_tickets,
        "Filed.",
    )

    (approval,) = turn.approval_requests  # the second approval
    assert all(f"title: {title}" in approval.format_text() for title in TITLES)
    assert [params["arguments"]["title"] for params in tracker.get_received_params("tools/call")] == TITLES
    assert (turn.reason, turn.get_added_messages(Reply)[-1].model) == ("answer", MODELS[1])
    assert max(len(json.dumps(model_request.body["tools"])) for model_request in harness.server.requests) < 5000 * 4
