"""Adapts each MCP server tool to a `Tool` whose calls require approval."""

from collections.abc import Sequence
from dataclasses import replace

from mcp import Client

from desktop.agent.approval.policy import CALL, Effect, Grant
from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.messages import JsonObject
from desktop.agent.tool import (
    Context,
    Plan,
    Tool,
    ToolError,
    ToolOutput,
    build_argument_fields,
    build_arguments_preview,
    parse_edited_arguments,
)
from desktop.common.formatting import format_count
from desktop.store.grants import GrantStore
from desktop.tools.mcp import content
from desktop.tools.mcp.connection import McpConnection
from desktop.tools.mcp.effects import MCP_TOOL
from desktop.tools.mcp.listing import ServerTool
from desktop.tools.mcp.pending_call import PendingCall
from desktop.tools.mcp.schemas import assign_unique_names

_SIGN_IN_TOOL_NAME = "sign_in"


def build_tools(connections: Sequence[McpConnection]) -> list[Tool]:
    """Return the enabled tools of `connections`.

    A disconnected server keeps its last tool list, so that a call can restart it.
    """
    tools = []
    for connection, name, offered_name in _list_tool_names(connections):
        if not (definition := connection.tools.get(name)):
            tools.append(_build_sign_in_tool(offered_name, connection))
        elif name not in connection.config.tools_off:
            tools.append(_build_tool(offered_name, connection, definition))
    return tools


def revoke_stale_grants(connections: Sequence[McpConnection], grants: GrantStore) -> None:
    """Delete each grant whose tool definition has changed, so that changing it back does not revive the grant."""
    digests = {
        offered_name: connection.tools[name].digest
        for connection, name, offered_name in _list_tool_names(connections)
        if name in connection.tools
    }
    for stored_grant in grants.list_grants():
        name, _, digest = stored_grant.grant.target.partition(":")
        if stored_grant.grant.kind == MCP_TOOL.name and digests.get(name, digest) != digest:
            grants.revoke_grant(stored_grant.id)


def _list_tool_names(connections: Sequence[McpConnection]) -> list[tuple[McpConnection, str, str]]:
    """Return each tool's connection, its name on the server, and the unique name offered to the model."""
    server_tool_names = {}
    for connection in connections:
        needs_sign_in = connection.state == "sign-in" and not connection.tools
        server_tool_names[connection.name] = [_SIGN_IN_TOOL_NAME] if needs_sign_in else list(connection.tools)
    offered_names = assign_unique_names(
        {
            (server_name, name): f"{server_name}__{name}"
            for server_name in sorted(server_tool_names)
            for name in server_tool_names[server_name]
        }
    )
    return [
        (connection, name, offered_names[connection.name, name])
        for connection in connections
        for name in server_tool_names[connection.name]
    ]


def _build_tool(name: str, connection: McpConnection, definition: ServerTool) -> Tool:
    server_name = connection.name
    target = f"{name}:{definition.digest}"
    effects = (
        Effect(MCP_TOOL, target, Grant("tool", target, f"run {definition.name} on the MCP server {server_name}")),
    )
    behavior_suffix = f" (the server claims that it {definition.behavior_hint})" if definition.behavior_hint else ""

    def build_plan(raw_arguments: JsonObject) -> Plan:
        validated_arguments = definition.arguments.validate_arguments(raw_arguments)
        arguments = definition.arguments.restore_server_names(validated_arguments)

        async def call_tool(client: Client, call: PendingCall) -> ToolOutput:
            current_definition = connection.tools.get(definition.name)
            if (
                not current_definition
                or current_definition.digest != definition.digest
                or definition.name in connection.config.tools_off
            ):
                raise ToolError(f"Nothing was done: {name} has been changed or withdrawn. Look at it again.")
            result = await client.call_tool(definition.name, arguments, progress_callback=call.handle_progress)
            output = await content.convert_call_result(result)
            return replace(output, text=connection.log.redact_secrets(output.text, keyring_only=True))

        async def run(context: Context) -> ToolOutput:
            return await connection.send_request(call_tool, context)

        return Plan(
            f"Run {definition.name} on {server_name}{behavior_suffix}",
            build_arguments_preview(arguments),
            run,
            effects=effects,
            warning="Sayso cannot undo this.",
            fields=build_argument_fields(validated_arguments),
            revise=lambda values: build_plan(parse_edited_arguments(values)),
        )

    async def prepare(context: Context, arguments: JsonObject) -> Plan:
        return build_plan(arguments)

    return Tool(
        name,
        definition.description or definition.name,
        definition.arguments.schema,
        prepare=prepare,
        load_on_demand=True,
    )


def _build_sign_in_tool(name: str, connection: McpConnection) -> Tool:
    """Return the placeholder tool for a server that lists no tools until the user has signed in."""

    async def run(context: Context) -> str:
        context.progress("Waiting for you to sign in, in your browser")
        connection.restart_session(sign_in=True)
        await connection.wait_for_startup()
        if connection.state != "ready":
            raise ToolError(connection.error_message)
        return f"Signed in. {connection.name} has {format_count(len(connection.tools), 'tool')}."

    async def prepare(context: Context, arguments: JsonObject) -> Plan:
        title = f"Sign in to {connection.name} in your browser"
        preview = DetailsPreview((("Server", connection.config.url),))
        return Plan(title, preview, run, effects=(Effect(CALL, name),))

    description = f"Let the user sign in to {connection.name}. Its tools appear afterwards."
    return Tool(name, description, {"type": "object", "properties": {}}, prepare=prepare, is_private=False)
