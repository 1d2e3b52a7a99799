"""The client that the MCP conformance suite runs: Sayso's McpToolbox with every request approved."""

import asyncio
import json
import os
import sys
import webbrowser

from mcp.client.oauth import BrowserAuth

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.tool import Context
from desktop.application.assistant import Assistant
from desktop.tools.mcp.toolbox import McpToolbox
from tests.support.mcp_fixtures import open_in_fake_browser


async def approve_all(request):
    return ApprovalResponse("approve")


async def main(url):
    assistant = Assistant()
    config = {"url": url}
    scenario_context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if "client_id" in scenario_context:  # pre-registered credentials, which a user would enter by hand
        issuer = (await BrowserAuth("test").for_server(url).discover()).authorization_server.issuer
        config |= {"client_id": scenario_context["client_id"], "issuer": issuer}
        assistant.secret_store.store_in_memory("mcp/test/client_secret", scenario_context["client_secret"])
    if "cimd" in os.environ["MCP_CONFORMANCE_SCENARIO"]:
        config["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    assistant.settings.update_settings({("mcp", "test"): config})
    toolbox = await assistant.get_toolbox(McpToolbox)
    context = Context(ask_user=approve_all)
    called_tool_names = set()
    try:
        await toolbox.run_diagnostics()
        while tool := next((tool for tool in toolbox.tools() if tool.name not in called_tool_names), None):
            called_tool_names.add(tool.name)
            plan = await tool.prepare(context, dict.fromkeys(tool.schema.get("required", ()), 2))
            print(await plan.run(context))
        (diagnostic,) = await toolbox.run_diagnostics()
        assert diagnostic.is_ok, diagnostic.message
    finally:
        await assistant.close()


webbrowser.open = open_in_fake_browser
asyncio.run(main(sys.argv[1]))
