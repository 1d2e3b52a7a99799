"""The composer's pickers for models, files, and the commands and resources of connected servers."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from desktop.agent.approval.previews import escape_single_line
from desktop.agent.model_info import ModelRef
from desktop.application.assistant import Assistant
from desktop.application.chats.options import ChatOptions
from desktop.settings.file import SettingsError
from desktop.ui.chat.composer.widget import Composer
from desktop.ui.widgets.controls import STRETCH, Button, Handler, choose_files, create_column, create_row, show_menu
from desktop.ui.widgets.picker import Picker, PickerOption, filter_options
from desktop.ui.widgets.theme import scale_pixels
lazy from desktop.tools.toolbox import Shortcut
lazy from desktop.ui.preview.renderers import create_form_widget

EFFORT_LABELS = {"": "Think as usual", "low": "Think briefly", "medium": "Think moderately", "high": "Think hard"}


def pick_model(
    assistant: Assistant,
    anchor_widget: QWidget,
    current_model: str,
    *,
    on_selected: Callable[[str], object],
    on_manage_providers: Handler,
) -> None:
    """Open the model picker above `anchor_widget`. `on_selected` receives the model's "provider/model" name."""
    settings = assistant.settings.current
    model_names = [current_model, settings.model, *settings.fallback]
    for provider_name, provider in settings.providers.items():
        model_names += [str(ModelRef(provider_name, model_id)) for model_id in provider.models]

    def create_option(model_name: str) -> PickerOption:
        model_ref = ModelRef.parse(model_name)
        detail = f"{model_ref.provider} · in use" if model_name == current_model else model_ref.provider
        return PickerOption(escape_single_line(model_ref.model_id), partial(on_selected, model_name), detail)

    listed_options = [
        create_option(name)
        for name in dict.fromkeys(model_names)
        if ModelRef.parse(name).provider in settings.providers
    ]

    async def fetch_options(query: str) -> Sequence[PickerOption]:
        options = filter_options(listed_options, query)
        # A provider's model list may be missing or out of date, so the query itself is accepted as a model ID.
        model_id = query.strip()
        typed_model = ModelRef.parse(model_id)
        if not options and typed_model.provider in settings.providers and typed_model.model_id:
            options = [create_option(model_id)]
        elif not options and model_id and " " not in model_id:
            options = [create_option(str(ModelRef(name, model_id))) for name in settings.providers]
        return [*options, PickerOption("Providers and models…", on_manage_providers)]

    Picker(anchor_widget.window(), "Find a model", fetch_options, anchor_widget=anchor_widget)


def show_options_menu(composer: Composer, model: str, on_set_up_search: Handler) -> None:
    """Open the menu that sets the thinking effort and web search for the provider of `model`."""

    async def save_option(save: Callable[[], Awaitable[None]]) -> None:
        try:
            await save()
        except (SettingsError, OSError) as error:
            composer.error_label.show_message(str(error))

    options = ChatOptions(composer.assistant, model)
    entries: list[tuple[str, Handler]] = []
    check_states: list[bool | None] = []
    if (current_effort := options.get_effort()) is not None:
        for effort, label in EFFORT_LABELS.items():
            entries.append((label, partial(save_option, partial(options.save_effort, effort))))
            check_states.append(effort == current_effort)
    if (is_search_enabled := options.get_web_search()) is None:
        entries.append(("Set up web search…", on_set_up_search))
    else:
        entries.append(
            ("Search the web", partial(save_option, partial(options.save_web_search, not is_search_enabled)))
        )
    menu = show_menu(composer.options_button, entries)
    for action, is_checked in zip(menu.actions(), [*check_states, is_search_enabled], strict=True):
        action.setCheckable(is_checked is not None)
        action.setChecked(bool(is_checked))
    menu.insertSeparator(menu.actions()[-1])


def show_attachment_dialog(composer: Composer) -> None:
    choose_files(composer, "Attach files", composer.attach_paths)


def show_resource_picker(composer: Composer) -> None:
    _show_picker(composer, "Find something to attach", _build_shortcut_options(composer, "attachment"))


def show_command_picker(composer: Composer) -> None:
    if options := _build_shortcut_options(composer, "command"):
        # The slash may start a path instead of a command, so a dismissed query is inserted into the editor.
        insert_text = composer.editor.insertPlainText
        _show_picker(composer, "Find a command", options, insert_text=insert_text).dismissed.connect(insert_text)


def _show_picker(
    composer: Composer, name: str, options: list[PickerOption], insert_text: Callable[[str], None] | None = None
) -> Picker:
    async def fetch_options(query: str) -> Sequence[PickerOption]:
        return filter_options(options, query) or (
            [PickerOption(f"Write /{query}", partial(insert_text, query))] if insert_text else []
        )

    return Picker(composer, name, fetch_options, anchor_widget=composer)


def _build_shortcut_options(composer: Composer, kind: str) -> list[PickerOption]:
    shortcuts = [shortcut for toolbox in composer.assistant.toolboxes for shortcut in toolbox.get_shortcuts()]
    return [
        PickerOption(
            escape_single_line(shortcut.name),
            partial(_apply_shortcut, composer, shortcut),
            escape_single_line(shortcut.description),
        )
        for shortcut in shortcuts
        if shortcut.kind == kind
    ]


def _apply_shortcut(composer: Composer, shortcut: Shortcut) -> None:
    """Add the message that `shortcut` builds to the composer, first asking for its fields if it has any."""
    if composer.editor.toPlainText() == "/":
        composer.editor.clear()
    values: dict[str, str] = {}
    if not shortcut.fields:
        composer.attach_from_loader(partial(shortcut.build_message, values))
        return
    dialog = QDialog(composer)
    dialog.setWindowTitle(escape_single_line(shortcut.name))
    dialog.setMinimumWidth(scale_pixels(420))
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    buttons = create_row(STRETCH, Button("Use", dialog.accept, "primary"), Button("Cancel", dialog.reject), margins=14)
    dialog.setLayout(create_column(8, create_form_widget(shortcut.fields, values), buttons, spacing=0))
    dialog.accepted.connect(lambda: composer.attach_from_loader(partial(shortcut.build_message, values)))
    dialog.open()
