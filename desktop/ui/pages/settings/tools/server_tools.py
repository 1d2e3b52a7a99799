"""The switches for the tools that a provider runs on its own servers."""

from functools import partial

from desktop.settings.schema import SERVER_TOOLS_BY_KIND, Settings
from desktop.ui.pages.base import Page, create_list, create_list_entry, create_section
from desktop.ui.pages.settings_writer import SettingsChanges, set_membership
from desktop.ui.widgets.controls import Frame, Label, LayoutItem, create_check_box, create_column

SERVER_TOOL_LABELS = {"web_search": "Web search", "web_fetch": "Web fetch", "code_execution": "Code execution"}
SERVER_TOOL_WARNING = (
    "These run with no approval. Text planted in a file or mail could make the model put your data into a search "
    "or an address, and Sayso could not stop it. The provider may charge for each use."
)


def create_server_tool_section(page: Page) -> list[LayoutItem]:
    entries = []
    for name, provider in page.settings.providers.items():
        check_boxes = []
        for tool in SERVER_TOOLS_BY_KIND.get(provider.kind, ()):
            check_box = create_check_box(
                SERVER_TOOL_LABELS[tool],
                tool in provider.provider_tools,
                partial(_set_server_tool_enabled, page, name, tool),
            )
            check_box.setAccessibleName(f"{SERVER_TOOL_LABELS[tool]} by {name}")
            check_boxes.append(check_box)
        if check_boxes:
            entries.append(create_list_entry("globe", name, "", Frame(layout=create_column(*check_boxes))))
    warning_frame = (
        Frame("warning", create_column(Label(SERVER_TOOL_WARNING, wrap=True), margins=12)) if entries else None
    )
    heading = create_section(
        "Your provider's own search", "It needs no extra key, and replaces Sayso's search for that provider."
    )
    return [
        heading,
        warning_frame,
        create_list(entries, "Only Anthropic and OpenAI offer these, and neither is set up."),
    ]


def _set_server_tool_enabled(page: Page, provider_name: str, tool: str, is_enabled: bool) -> None:
    def build_changes(settings: Settings) -> SettingsChanges:
        tools = set_membership(settings.providers[provider_name].provider_tools, tool, is_enabled)
        return {("providers", provider_name, "provider_tools"): tools or None}

    page.save_settings(build_changes)
