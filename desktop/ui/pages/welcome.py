"""The first-run page, where the user grants read access to directories and sets up a model."""

from functools import partial
from pathlib import Path

import platformdirs
from PySide6.QtWidgets import QGridLayout

from desktop.application import provider_setup
from desktop.application.provider_setup import find_unused_name, format_model_count
from desktop.common.threads import run_in_thread
from desktop.models.local.download import MODEL_LABEL
from desktop.models.registry import load_presets
from desktop.settings.file import SettingsError
from desktop.settings.schema import ProviderSettings
from desktop.tools.disk.paths import Paths
from desktop.ui.chat.empty_state import Logo
from desktop.ui.pages.base import Page, create_section
from desktop.ui.pages.registry import SETTINGS_PAGES
from desktop.ui.pages.settings.providers.form import CUSTOM_SERVER_PRESET, MODEL_FILE_PRESET, add_provider
from desktop.ui.pages.settings.providers.local_model import BuiltInModelCard
from desktop.ui.pages.settings_writer import set_membership
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Frame,
    Icon,
    Label,
    LayoutItem,
    clear_layout,
    create_check_box,
    create_column,
    create_combo_box,
    create_row,
    populate_layout,
)
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels

TAGLINE = "It works on your files and mail, shows you each change before making it, and can take it back."
MODEL_ADVICE = (
    "The model is the AI that does the thinking. If you are unsure, choose Anthropic or OpenAI. If nothing may leave "
    "this computer, choose the built-in model, which is free but much less capable. You can switch at any time."
)
API_KEY_EXPLANATION = (
    "An API key is a long password that you create on the provider's website. A ChatGPT Plus or Claude Pro "
    "subscription does not include one. You pay the provider for what you use: roughly a few US cents for a question, "
    "and up to a dollar or so for a long job. You can set a limit in Settings."
)
LOCAL_SERVER_TITLE = "A server on this computer"


class WelcomePage(Page):
    async def load_content(self) -> None:
        if self.settings.model:  # every model setup flow reloads this page when it finishes
            self.chat_requested.emit("")
            return
        directories = await run_in_thread(_get_standard_directories, (await self.assistant.load_tool_services()).paths)
        text_column = create_column(Label("Welcome to Sayso", "heading"), Label(TAGLINE, "muted", wrap=True), spacing=3)
        greeting = create_row(Logo(44), text_column, spacing=14, margins=(0, 0, 0, 4))
        greeting.setStretch(1, 1)
        self.servers_layout = create_column(spacing=10)
        self.set_content(
            greeting,
            *self._create_directory_section(directories),
            create_section("Choose a model", MODEL_ADVICE),
            self._create_hosted_provider_card(),
            Frame(layout=self.servers_layout),
            BuiltInModelCard(self, f"The built-in model, {MODEL_LABEL}"),
            Button(
                "Use a model file that I already have", partial(add_provider, self, "file", MODEL_FILE_PRESET), "link"
            ),
            create_section("Connect your accounts", "This is optional, and you can do it later in Settings."),
            create_row(*self._create_account_buttons(), STRETCH),
        )
        self._start_server_discovery()

    def _create_account_buttons(self) -> list[Button]:
        return [
            Button(f"Add {name.lower()}", partial(self.page_requested.emit, name), icon=icon)
            for name, (icon, _) in SETTINGS_PAGES.items()
            if name in ("Mail", "Calendar")
        ]

    def _create_directory_section(self, directories: list[str]) -> list[LayoutItem]:
        if not directories:
            return []
        check_boxes = [
            create_check_box(
                Path(directory).name,
                directory in self.settings.folders,
                partial(self._set_directory_granted, directory),
            )
            for directory in directories
        ]
        text = "It asks before it reads anywhere else. What it reads goes to your model, and nowhere else."
        return [
            create_section("Let Sayso read these folders", text),
            Frame("card", create_row(*check_boxes, STRETCH, spacing=20, margins=14)),
        ]

    def _set_directory_granted(self, directory: str, is_granted: bool) -> None:
        self.save_settings(lambda settings: {("folders",): set_membership(settings.folders, directory, is_granted)})

    def _create_hosted_provider_card(self) -> Frame:
        hosted_presets = [(name, preset, preset.label) for name, preset in load_presets().items() if preset.keys]
        grid = QGridLayout()
        grid.setSpacing(8)
        column_count = 2 if self.window().width() < scale_pixels(520) else 4
        for index, (name, preset, label) in enumerate([*hosted_presets, ("server", CUSTOM_SERVER_PRESET, "Other…")]):
            button = Button(label, partial(add_provider, self, name, preset))
            button.setSizePolicy(button.sizePolicy().Policy.Expanding, button.sizePolicy().Policy.Fixed)
            grid.addWidget(button, *divmod(index, column_count))
        return _create_option_card("key", "An API key from a provider (recommended)", API_KEY_EXPLANATION, below=grid)

    def _start_server_discovery(self) -> None:
        self._show_servers(_create_option_card("server", LOCAL_SERVER_TITLE, "Looking for Ollama and LM Studio…"))
        spawn_task(self._discover_servers(), self.servers_layout)

    async def _discover_servers(self) -> None:
        models_by_preset = await provider_setup.discover_local_servers(self.assistant)
        cards = [self._create_server_card(name, models) for name, models in models_by_preset.items()]
        if not cards:
            retry_button = Button("Look again", self._start_server_discovery)
            detail = "Neither Ollama nor LM Studio is running."
            cards = [_create_option_card("server", LOCAL_SERVER_TITLE, detail, retry_button)]
        self._show_servers(*cards)

    def _show_servers(self, *cards: Frame) -> None:
        clear_layout(self.servers_layout)
        populate_layout(self.servers_layout, cards)

    def _create_server_card(self, name: str, models: list[str]) -> Frame:
        label = load_presets()[name].label
        title = f"{label} is running here"
        if not models:
            return _create_option_card(
                "server",
                title,
                "It has no model yet. Download one there.",
                Button("Look again", self._start_server_discovery),
            )
        model_combo_box = create_combo_box(f"{label} model", {model: model for model in models})
        model_combo_box.setFixedWidth(scale_pixels(200))
        use_button = Button(
            f"Use {label}",
            lambda: spawn_task(self._use_server(name, models, model_combo_box.currentData()), self),
            "primary",
            text="Use",
        )
        return _create_option_card(
            "server", title, f"It offers {format_model_count(models)}.", model_combo_box, use_button
        )

    async def _use_server(self, preset_name: str, models: list[str], model: str) -> None:
        name = find_unused_name(self.settings, preset_name)
        provider = ProviderSettings(base_url=load_presets()[preset_name].base_url, models=tuple(models))
        try:
            await provider_setup.save_provider(self.assistant, name, provider)
        except (SettingsError, OSError) as error:
            self.show_error(f"Not saved: {error}")
        else:
            if await self.save_settings({("model",): f"{name}/{model}"}):
                await self.load_content()


def _create_option_card(icon: str, title: str, detail: str, *actions: LayoutItem, below: LayoutItem = None) -> Frame:
    text_column = create_column(Label(title, "strong", wrap=True), Label(detail, "meta", wrap=True), spacing=2)
    header_row = create_row(Icon(icon), text_column, *actions, spacing=10)
    header_row.setStretch(1, 1)
    return Frame("card", create_column(header_row, below, spacing=12, margins=(14, 12, 12, 12)))


def _get_standard_directories(paths: Paths) -> list[str]:
    """Return the existing Documents, Downloads and Desktop directories under their localized names.

    A disabled one resolves to the home directory and is omitted.
    """
    standard_paths = (
        platformdirs.user_documents_path(),
        platformdirs.user_downloads_path(),
        platformdirs.user_desktop_path(),
    )
    resolved_paths = dict.fromkeys(str(directory.resolve()) for directory in standard_paths if directory.is_dir())
    return [paths.show(directory) for directory in resolved_paths if directory != paths.home]
