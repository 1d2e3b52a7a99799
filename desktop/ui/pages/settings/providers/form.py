"""The form that adds or edits one provider: its address, key, model and extra request options."""

import asyncio
import tomllib
from collections.abc import Awaitable, Callable
from dataclasses import replace

import tomlkit
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QComboBox, QCompleter, QSpinBox

from desktop.agent.model_info import ModelRef
from desktop.agent.providers.errors import ProviderError
from desktop.application import provider_setup
from desktop.application.provider_setup import find_unused_name, format_model_count, is_same_endpoint
from desktop.models.registry import ADDRESS_PLACEHOLDER, ProviderPreset, load_presets
from desktop.settings.errors import InvalidSettingError
from desktop.settings.file import SettingsError
from desktop.settings.schema import ProviderSettings
from desktop.settings.secret_store import KeyringError
from desktop.ui.pages.base import Page, create_card, create_field, create_section
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Frame,
    Label,
    LayoutItem,
    choose_files,
    create_column,
    create_combo_box,
    create_line_edit,
    create_row,
    create_text_edit,
    open_link,
)
from desktop.ui.widgets.tasks import spawn_task

KIND_LABELS = {
    "openai-compatible": "Chat Completions (most servers)",
    "openai": "OpenAI Responses",
    "anthropic": "Anthropic Messages",
}
CUSTOM_SERVER_PRESET = ProviderPreset("another server")
MODEL_FILE_PRESET = ProviderPreset("a model file", "local")
_FIELD_LABELS = {
    "base_url": "The address",
    "headers": "Extra headers",
    "params": "Extra parameters",
    "path": "The file",
}


def find_preset(provider: ProviderSettings) -> ProviderPreset:
    """Return the preset with the kind and address of `provider`, or the custom server or model file preset."""
    endpoint = provider.kind, provider.base_url
    matching_preset = next(
        (preset for preset in load_presets().values() if (preset.kind, preset.base_url) == endpoint),
        CUSTOM_SERVER_PRESET,
    )
    return MODEL_FILE_PRESET if provider.kind == "local" else matching_preset


def add_provider(page: Page, name: str, preset: ProviderPreset) -> None:
    """Replace the content of `page` with a form for a new provider. Saving or cancelling reloads `page`."""
    ProviderForm(page, find_unused_name(page.settings, name), preset).show_form()


def edit_provider(page: Page, name: str) -> None:
    """Replace the content of `page` with a form for the provider `name`. Saving or cancelling reloads `page`."""
    ProviderForm(page, name, find_preset(page.settings.providers[name])).show_form()


class ProviderForm(Frame):
    """Edits the provider `name` if it exists, and otherwise creates it from `preset`."""

    def __init__(self, page: Page, name: str, preset: ProviderPreset) -> None:
        super().__init__()
        self.page = page
        self.preset = preset
        self.saved_provider = page.settings.providers.get(name)
        initial = self.saved_provider or ProviderSettings("local")  # supplies the default values
        self._listed_models = initial.models
        self._used_names = set(page.settings.providers) - {name}
        self._last_tested: tuple[ProviderSettings, str] | None = None  # the settings and key that Save accepts
        self._task: asyncio.Task[None] | None = None
        default_model = ModelRef.parse(page.settings.model)

        self.name_edit = create_line_edit("Name", name)
        self.name_edit.setEnabled(not self.saved_provider)  # chats and keyring entries refer to the name
        self.kind_combo_box = create_combo_box(
            "Format", KIND_LABELS, initial.kind if self.saved_provider else preset.kind
        )
        self.address_edit = create_line_edit("Address", initial.base_url if self.saved_provider else preset.base_url)
        self.address_edit.setPlaceholderText("Empty for the usual one" if preset.keys else "http://127.0.0.1:8080/v1")
        self.file_edit = create_line_edit(
            "Model file", initial.path, "Empty for the built-in model" if self.saved_provider else "A .gguf file"
        )
        self.key_edit = create_line_edit("Key", is_secret=True)
        self.test_button = Button("Test", lambda: self._start_task(self._test_connection))
        self.status_label = Label(role="muted", wrap=True)
        self.model_combo_box = _create_model_combo_box(
            initial.models, default_model.model_id if default_model.provider == name else preset.model
        )
        self.context_window_spin_box = QSpinBox(maximum=2**31 - 1)
        self.context_window_spin_box.setAccessibleName("Context window")
        self.context_window_spin_box.setSpecialValueText("Automatic")
        self.context_window_spin_box.setValue(min(initial.context_window, self.context_window_spin_box.maximum()))
        self.params_edit = create_text_edit(
            "Extra parameters", tomlkit.dumps(initial.params), "temperature = 0.2", line_count=3, role="mono"
        )
        headers = "\n".join(f"{header}: {value}" for header, value in initial.headers.items())
        self.headers_edit = create_text_edit("Extra headers", headers, "X-Title: Sayso", line_count=3, role="mono")
        self.keyring_error_label = Label(wrap=True)
        in_memory_button = Button(
            "Hold the key until I quit", lambda: self._start_task(lambda: self._save_provider(in_memory_only=True))
        )
        self.keyring_warning_frame = Frame(
            "warning", create_column(self.keyring_error_label, in_memory_button, spacing=10, margins=12)
        )
        self.submit_button = Button("Save", lambda: self._start_task(self._save_provider), "primary")
        self._build_layout(f"Edit {name}" if self.saved_provider else f"Add {preset.label}")

        self._on_input_changed()
        for edit in (self.address_edit, self.key_edit, self.file_edit):
            edit.textChanged.connect(self._on_input_changed)
            edit.returnPressed.connect(self.submit_button.click)
        self.kind_combo_box.currentIndexChanged.connect(self._on_input_changed)

    def show_form(self) -> None:
        self.page.show_error("")
        self.page.set_content(self)
        if self.preset is MODEL_FILE_PRESET:
            self.file_edit.setFocus()
        elif self.preset.keys:
            self.key_edit.setFocus()
        else:
            self.address_edit.setFocus()
        if self.preset.base_url and not self.preset.keys:
            self._start_task(self._test_connection)

    def _build_layout(self, title: str) -> None:
        basic_items: list[LayoutItem]
        context_window_hint = (
            "A larger one needs more memory."
            if self.preset is MODEL_FILE_PRESET
            else "For when the server does not say."
        )
        advanced_items: list[LayoutItem] = [
            create_field(
                "Context window", create_row(self.context_window_spin_box, STRETCH), f"In tokens. {context_window_hint}"
            ),
            create_field(
                "Extra parameters", self.params_edit, "Added to every request. One a line, written as in TOML."
            ),
        ]
        if self.preset is MODEL_FILE_PRESET:
            description = "It runs on this computer, and nothing leaves it."
            browse_button = Button(
                "Browse", lambda: choose_files(self, "Choose a model", lambda paths: self.file_edit.setText(paths[0]))
            )
            basic_items = [
                create_field("Name", self.name_edit),
                create_field("Model file", create_row(self.file_edit, browse_button, self.test_button)),
                self.status_label,
            ]
        else:
            description = "Your messages, and whatever the model reads for you, are sent to this provider."
            endpoint_fields = [
                create_row(
                    create_field("Name", self.name_edit), create_field("Format", self.kind_combo_box), spacing=12
                ),
                create_field("Address", self.address_edit),
            ]
            key_field = create_field(
                "Key",
                create_row(self.key_edit, self.test_button),
                "Kept in your computer's password store, never in a file.",
            )
            model_field = create_field(
                "Model", self.model_combo_box, "Press Test to list the models, or type a model's name."
            )
            has_fixed_address = bool(self.preset.keys) and ADDRESS_PLACEHOLDER not in self.preset.base_url
            basic_items = (
                [key_field, self.status_label, model_field]
                if has_fixed_address
                else [*endpoint_fields, key_field, self.status_label, model_field]
            )
            advanced_items = [
                *(endpoint_fields if has_fixed_address else ()),
                *advanced_items,
                create_field("Extra headers", self.headers_edit, "Not for keys."),
            ]
        self.advanced_frame = Frame(layout=create_column(Frame("rule"), *advanced_items, spacing=12))
        self.advanced_button = Button(
            "More options", lambda: self._set_advanced_visible(self.advanced_frame.isHidden()), "link"
        )
        link_buttons = (
            [Button("Get a key", lambda: open_link(self.preset.keys), icon="link")] if self.preset.keys else []
        )
        buttons = create_row(
            self.advanced_button, STRETCH, self.submit_button, Button("Cancel", self.page.load_content)
        )
        self.setLayout(
            create_column(
                create_section(title, description, *link_buttons),
                create_card(*basic_items, self.advanced_frame, self.keyring_warning_frame, buttons),
                spacing=10,
            )
        )
        self.advanced_frame.hide()

    def _set_advanced_visible(self, is_visible: bool) -> None:
        self.advanced_frame.setVisible(is_visible)
        self.advanced_button.set_label("Fewer options" if is_visible else "More options")

    def _on_input_changed(self) -> None:
        """Discard the last test result, which applies only to the previous address and key."""
        hint = "Paste your key" if self.preset.keys else "Only if the server asks for one"
        if self.saved_provider:
            is_endpoint_unchanged = (self.saved_provider.base_url or self.saved_provider.kind) == (
                self.address_edit.text().strip() or self.kind_combo_box.currentData()
            )
            hint = (
                "Empty keeps the saved key"
                if is_endpoint_unchanged
                else "A saved key is not sent to a new address: enter it again"
            )
        self.key_edit.setPlaceholderText(hint)
        self.submit_button.set_label("Save")
        self.keyring_warning_frame.hide()
        self.status_label.show_message("")
        self._last_tested = None
        if self._task:
            self._task.cancel()

    def _start_task(self, operation: Callable[[], Awaitable[object]]) -> None:
        """Cancel the running test or save, then run `operation` and show its errors in the form."""

        async def run_and_show_errors() -> None:
            try:
                await operation()
            except KeyringError as error:
                self.keyring_error_label.setText(
                    f"{error} Or Sayso can hold this key in memory, and forget it when you quit."
                )
                self.keyring_warning_frame.show()
            except InvalidSettingError as error:
                self.status_label.show_message(f"{_FIELD_LABELS.get(error.key, error.key)} {error.reason}.", "error")
            except (ProviderError, SettingsError, OSError) as error:
                self.status_label.show_message(str(error), "error")
            # The result may be outside the viewport. Scroll to it after the next layout pass has positioned it.
            feedback_widget = (
                self.keyring_warning_frame if self.keyring_warning_frame.isVisible() else self.status_label
            )
            QTimer.singleShot(50, self, lambda: self.page.ensureWidgetVisible(feedback_widget))

        if self._task:
            self._task.cancel()
        self._task = spawn_task(run_and_show_errors(), self)

    def _read_inputs(self) -> tuple[str, ProviderSettings, str]:
        """Return the entered name, settings and key. Raise InvalidSettingError if an input is invalid."""
        name = self.name_edit.text().strip()
        key = self.key_edit.text().strip()
        if not name or "/" in name or not name.isprintable():
            raise InvalidSettingError("The name", "must be a word or two, with no / in it")
        if name in self._used_names:
            raise InvalidSettingError("The name", f"{name} is taken: choose another")
        try:
            params = tomllib.loads(self.params_edit.toPlainText())
        except tomllib.TOMLDecodeError as error:
            raise InvalidSettingError(
                "params", f'must be lines such as top_p = 0.9 or effort = "low": {error}'
            ) from None
        provider = replace(
            self.saved_provider or ProviderSettings("local"),
            context_window=self.context_window_spin_box.value(),
            params=params,
        )
        if self.preset is MODEL_FILE_PRESET:
            if not (path := self.file_edit.text().strip()) and not self.saved_provider:
                raise InvalidSettingError("path", "is missing: choose a .gguf file")
            return name, replace(provider, path=path), ""
        address = provider_setup.parse_base_url(self.address_edit.text())
        headers = provider_setup.parse_headers(self.headers_edit.toPlainText())
        provider = replace(provider, kind=self.kind_combo_box.currentData(), base_url=address, headers=headers)
        if not (key.isascii() and key.isprintable()):
            raise InvalidSettingError("The key", "has characters that no key has: copy it again")
        if find_preset(provider).keys and not key and not is_same_endpoint(self.saved_provider, provider):
            raise InvalidSettingError("The key", "is missing: paste it here")
        return name, provider, key

    async def _test_connection(self) -> bool:
        """List the provider's models with the entered values, and return whether that succeeded."""
        name, provider, key = self._read_inputs()
        self.status_label.show_message(
            "Loading the model…" if self.preset is MODEL_FILE_PRESET else "Connecting…", "muted"
        )
        try:
            model_ids = await provider_setup.list_models(self.page.assistant, name, provider, key)
        except ProviderError as error:
            self._last_tested = None
            self._listed_models = (
                self.saved_provider.models
                if self.saved_provider and is_same_endpoint(self.saved_provider, provider)
                else ()
            )
            self.status_label.show_message(str(error), "error")
            return False
        self._last_tested = (provider, key)
        self._listed_models = tuple(model_ids)
        self.status_label.show_message(
            "It loads."
            if self.preset is MODEL_FILE_PRESET
            else f"It works, and offers {format_model_count(model_ids)}.",
            "good",
        )
        self.submit_button.set_label("Save")
        entered_model = self.model_combo_box.currentText()
        self.model_combo_box.clear()
        self.model_combo_box.addItems(model_ids)
        # Replace the preset's suggested model if the provider no longer lists it, but never a model the user typed.
        if model_ids and entered_model in ("", self.preset.model) and entered_model not in model_ids:
            entered_model = model_ids[0] if len(model_ids) == 1 else ""
        self.model_combo_box.setCurrentIndex(self.model_combo_box.findText(entered_model))
        self.model_combo_box.setEditText(entered_model)
        return True

    async def _save_provider(self, in_memory_only: bool = False) -> None:
        name, provider, key = self._read_inputs()
        needs_test = (
            key
            or not is_same_endpoint(self.saved_provider, provider)
            or (self.saved_provider and self.saved_provider.path != provider.path)
        )
        if needs_test and self._last_tested != (provider, key) and not await self._test_connection():
            self._last_tested = provider, key
            self.submit_button.set_label("Save anyway")
            return
        model = self.model_combo_box.currentText().strip()
        if self.preset is MODEL_FILE_PRESET:
            model = self.page.assistant.models.local_model.get_model_path(provider).stem
            self._listed_models = ()
        elif not model and not self.saved_provider:
            self.model_combo_box.setFocus()
            self.status_label.show_message("Now choose a model, or type its id.", "warning")
            return
        models = tuple(dict.fromkeys(filter(None, [*self._listed_models, model])))
        await provider_setup.save_provider(
            self.page.assistant, name, replace(provider, models=models), key, in_memory_only=in_memory_only
        )
        # A new provider becomes the default. Editing a provider that is not the default leaves the default unchanged.
        should_select = model and (
            not self.saved_provider or ModelRef.parse(self.page.settings.model).provider in (name, "")
        )
        if await self.page.save_settings({("model",): f"{name}/{model}"} if should_select else {}):
            await self.page.load_content()


def _create_model_combo_box(models: tuple[str, ...], value: str) -> QComboBox:
    """Return a combo box that filters `models` (possibly hundreds) by the typed text and accepts unlisted ids."""
    combo_box = create_combo_box("Model", {model: model for model in models}, value)
    combo_box.setEditable(True)
    combo_box.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    if value:
        combo_box.setEditText(value)
    if completer := combo_box.completer():
        completer.setCompletionMode(QCompleter.CompletionMode.PopupCompletion)
        completer.setFilterMode(Qt.MatchFlag.MatchContains)
    return combo_box
