"""The tool definitions that a small model receives: a few short ones, with the rest loaded on demand."""

from dataclasses import replace

from desktop.agent.tool import Tool

TOOL_SELECTION_WINDOW_TOKENS = 4096  # tools are selected as if the context window were no larger
MAX_SMALL_RESULT_CHARACTERS = 6000

# Maps each tool in the prompt to its description and the optional parameters that it keeps.
_CORE_TOOLS: frozendict[str, tuple[str, tuple[str, ...]]] = frozendict(
    read_file=("Read a file of any kind.", ("offset",)),
    list_files=('List a folder. "." is the main one.', ("pattern",)),
    search_files=("Find text in the files of a folder.", ()),
    write_file=("Create a file. Give markdown for .docx, .pdf and .xlsx.", ()),
    edit_file=("Replace exact text in an existing file.", ("replace_all",)),
    move_files=("Move or rename files. End a folder with /.", ()),
    trash_files=("Delete files.", ()),
    search_mail=("Find mails and their ids. An empty query lists the inbox.", ("query", "folder")),
    read_mail=("Read a mail, by its id from search_mail.", ("attachment",)),
    send_mail=("Send a mail.", ("cc", "attachments", "reply_to_id")),
    organize_mail=("Change mails, by their ids from search_mail.", ("ids", "folder")),
    use_skill=("Read a skill's guide.", ("file",)),
)


def shorten_tool(tool: Tool) -> Tool:
    """Return `tool` with a short definition if it is a core tool, and otherwise marked as loaded on demand."""
    if tool.name not in _CORE_TOOLS:
        return replace(tool, load_on_demand=True)
    description, optional_names = _CORE_TOOLS[tool.name]
    retained_names = {*tool.schema.get("required", ()), *optional_names}
    properties = {name: schema for name, schema in tool.schema["properties"].items() if name in retained_names}
    return replace(tool, description=description, schema=tool.schema | {"properties": properties})
