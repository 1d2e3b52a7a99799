"""Compares an MCP call through Sayso with the same call through the bare SDK, on the real server-everything.

    python -m benchmarks.mcp

Both run on the Qt loop, as in the window, and alternate so that machine load affects them equally.
"tool" validates the arguments, builds the approval preview, calls the server and parses the result.
"gate" adds the policy and the history, for a tool that is allowed.
"""

import asyncio
import os
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable

from mcp import Client, StdioServerParameters
from PySide6.QtWidgets import QApplication

from desktop.agent.execution.gate import Gate
from desktop.agent.history import History
from desktop.agent.messages import JsonObject, ToolCall, ToolResult
from desktop.agent.tool import Context
from desktop.application.assistant import Assistant
from desktop.store.grants import ChatGrants
from desktop.tools.mcp.toolbox import McpToolbox
from desktop.ui.platform.event_loop import QtEventLoop
from tests.support import mcp_fixtures as mcp_fixtures


async def compare_transport(title: str, config: JsonObject, target: StdioServerParameters | str) -> None:
    assistant = Assistant()
    assistant.settings.update_settings({("mcp", "all"): config})
    toolbox = await assistant.get_toolbox(McpToolbox)
    await toolbox.run_diagnostics()
    echo = next(tool for tool in toolbox.tools() if tool.name == "all__echo")
    offered_grant = (await echo.prepare(Context(), {"message": ""})).effects[0].offered_grant
    grants = ChatGrants(assistant.grants, "", lambda: [offered_grant] if offered_grant else [])

    async with Client(target) as client:
        await client.list_tools()

        async def call_sdk(arguments: JsonObject) -> None:
            assert not (await client.call_tool("echo", arguments)).is_error

        async def call_tool(arguments: JsonObject) -> None:
            context = Context()
            plan = await echo.prepare(context, arguments)
            await plan.run(context)  # type: ignore[misc]

        async def call_through_gate(arguments: JsonObject) -> None:
            history = History()
            await Gate(history, {echo.name: echo}, grants=grants).run([ToolCall("1", echo.name, arguments)])
            result = history.find_last(ToolResult)
            assert result is not None
            assert not result.is_error

        for byte_count, call_count in ((20, 400), (500_000, 40)):
            sdk_seconds, tool_seconds, gate_seconds = await measure_medians(
                [call_sdk, call_tool, call_through_gate], {"message": "x" * byte_count}, call_count
            )
            ratios = f"tool {tool_seconds / sdk_seconds:.2f}x, gate {gate_seconds / sdk_seconds:.2f}x"
            print(f"{title:6} {byte_count:>7,} bytes: bare SDK {sdk_seconds * 1000:6.2f} ms, {ratios}")
    await assistant.close()


async def measure_medians(
    callers: list[Callable[[JsonObject], Awaitable[None]]], arguments: JsonObject, call_count: int
) -> list[float]:
    durations: dict[object, list[float]] = {caller: [] for caller in callers}
    for _ in range(call_count // 10):
        for caller in callers:
            for _ in range(10):
                start_time = time.perf_counter()
                await caller(arguments)
                durations[caller].append(time.perf_counter() - start_time)
    return [statistics.median(durations[caller]) for caller in callers]


async def compare_transports(script: str) -> None:
    await compare_transport(
        "stdio", {"command": "node", "args": [script]}, StdioServerParameters(command="node", args=[script])
    )
    with mcp_fixtures.run_http_server(mcp_fixtures.build_node_command(script, "streamableHttp")) as port:
        url = f"http://127.0.0.1:{port}/mcp"
        await compare_transport("HTTP", {"url": url}, url)


def main() -> None:
    script = mcp_fixtures.install_npm_package("server-everything", os.environ)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, SAYSO_HOME=home, QT_QPA_PLATFORM="offscreen", NO_PROXY="127.0.0.1")
        os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
        QApplication([])
        with asyncio.Runner(loop_factory=QtEventLoop) as runner:
            runner.run(compare_transports(script))


if __name__ == "__main__":
    main()
