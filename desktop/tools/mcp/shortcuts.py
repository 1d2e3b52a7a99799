"""Exposes a server's prompts as slash commands and its resources as attachments."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import mcp_types as types
from mcp.shared.uri_template import UriTemplate

from desktop.agent.approval.previews import FormField
from desktop.agent.messages import UserMessage
from desktop.agent.tool import Context
from desktop.tools.mcp import content
from desktop.tools.mcp.connection import McpConnection
from desktop.tools.toolbox import Shortcut


def build_shortcuts(connection: McpConnection) -> Iterator[Shortcut]:
    for prompt in connection.prompts:
        name = re.sub(r"\s+", "-", f"{connection.name}:{prompt.name}")
        fields = tuple(
            FormField(argument.name, argument.title or argument.name, is_required=bool(argument.required))
            for argument in prompt.arguments or ()
        )
        yield Shortcut(
            "command",
            name,
            prompt.description or "",
            build_message=partial(_expand_prompt, connection, prompt.name),
            fields=fields,
        )
    for resource in connection.resources:
        name = f"{connection.name}: {resource.title or resource.name}"
        yield Shortcut(
            "attachment",
            name,
            resource.description or "",
            build_message=partial(_read_resource, connection, resource.uri),
        )
    for entry in connection.resource_templates:
        with suppress(ValueError):
            template = UriTemplate.parse(entry.uri_template)
            name = f"{connection.name}: {entry.title or entry.name}"
            fields = tuple(
                FormField(variable, variable, is_required=variable not in template.query_variable_names)
                for variable in template.variable_names
            )
            yield Shortcut(
                "attachment",
                name,
                entry.description or "",
                build_message=partial(_read_resource, connection, template),
                fields=fields,
            )


async def _expand_prompt(connection: McpConnection, name: str, values: Mapping[str, str]) -> UserMessage:
    result = await connection.send_request(
        lambda client, _: client.get_prompt(name, _drop_empty_values(values)), Context()
    )
    blocks = [message.content for message in result.messages]
    attachments = [
        await content.convert_resource(block.resource) for block in blocks if isinstance(block, types.EmbeddedResource)
    ]
    texts, images = await content.convert_blocks(
        [block for block in blocks if not isinstance(block, types.EmbeddedResource)]
    )
    return UserMessage("\n\n".join(texts), (*attachments, *images))


async def _read_resource(
    connection: McpConnection, uri_or_template: str | UriTemplate, values: Mapping[str, str]
) -> UserMessage:
    uri = uri_or_template if isinstance(uri_or_template, str) else uri_or_template.expand(_drop_empty_values(values))
    result = await connection.send_request(lambda client, _: client.read_resource(uri), Context())
    return UserMessage("", tuple([await content.convert_resource(contents) for contents in result.contents]))


def _drop_empty_values(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in values.items() if value}
