"""The Providers page: the configured providers, the default model and the built-in model."""

from functools import partial

from desktop.agent.model_info import ModelRef
from desktop.application import provider_setup
from desktop.application.provider_setup import format_model_count, list_configured_models
from desktop.models.registry import load_presets
from desktop.settings.file import SettingsError
from desktop.settings.secret_store import KeyringError
from desktop.ui.pages.base import Page, create_field, create_list, create_list_entry, create_section
from desktop.ui.pages.settings.providers.form import (
    CUSTOM_SERVER_PRESET,
    MODEL_FILE_PRESET,
    add_provider,
    edit_provider,
    find_preset,
)
from desktop.ui.pages.settings.providers.local_model import BuiltInModelCard
from desktop.ui.widgets.controls import Button, Label, LayoutItem, create_combo_box, create_row, show_menu
from desktop.ui.widgets.tasks import spawn_task


class ProvidersPage(Page):
    async def load_content(self) -> None:
        self.add_button = Button("Add a provider", self._show_add_menu, icon="plus")
        self.set_content(
            create_section(
                "Providers", "Where your messages go. You can switch in the middle of a chat.", self.add_button
            ),
            create_list([self._create_provider_entry(name) for name in self.settings.providers], "No providers yet."),
            *self._create_model_selectors(),
            create_section("Built-in model", "Private and free, but slower and less capable than an online one."),
            BuiltInModelCard(self),
        )

    def _create_provider_entry(self, name: str) -> LayoutItem:
        provider = self.settings.providers[name]
        if provider.kind == "local":
            icon = "chip"
            detail = provider.path or "The built-in model"
        else:
            preset = find_preset(provider)
            icon = "globe" if preset.keys else "server"
            detail = provider.base_url if preset is CUSTOM_SERVER_PRESET else preset.label
            detail += f" · {format_model_count(provider.models)}" if provider.models else ""
        badges = [Label("In use", "pill-good")] if ModelRef.parse(self.settings.model).provider == name else []
        edit_button = Button(f"Edit {name}", partial(edit_provider, self, name), role="icon", icon="pencil")
        confirmation_text = f"Remove {name}" if provider.kind == "local" else f"Remove {name} and delete its key"
        menu_entries = [(confirmation_text, lambda: spawn_task(self._remove_provider(name), self))]
        remove_button: Button = Button(
            f"Remove {name}", lambda: show_menu(remove_button, menu_entries), role="icon", icon="trash"
        )
        return create_list_entry(icon, name, detail, *badges, edit_button, remove_button)

    def _create_model_selectors(self) -> list[LayoutItem]:
        if not (models := {model: model for model in list_configured_models(self.settings)}):
            return []
        placeholder_option = {} if self.settings.model else {"": "Choose one"}
        default_combo_box = create_combo_box(
            "Model for new chats", placeholder_option | models, self.settings.model, on_change=self._set_default_model
        )
        first_fallback = next(iter(self.settings.fallback), "")
        fallback_combo_box = create_combo_box(
            "If it fails, try", {"": "Nothing else"} | models, first_fallback, on_change=self._set_fallback_model
        )
        for combo_box in (default_combo_box, fallback_combo_box):  # a long id must not widen the page
            combo_box.setSizeAdjustPolicy(combo_box.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.model_combo_box = default_combo_box
        return [
            8,
            create_row(
                create_field("Model for new chats", default_combo_box),
                create_field("If it fails, try", fallback_combo_box),
                spacing=12,
            ),
        ]

    def _show_add_menu(self) -> None:
        preset_entries = [
            (preset.label, partial(add_provider, self, name, preset)) for name, preset in load_presets().items()
        ]
        custom_entry = ("Another server…", partial(add_provider, self, "server", CUSTOM_SERVER_PRESET))
        show_menu(
            self.add_button,
            [
                *preset_entries,
                None,
                custom_entry,
                ("A model file…", partial(add_provider, self, "file", MODEL_FILE_PRESET)),
            ],
        )

    async def _set_default_model(self, model: str) -> None:
        if await self.save_settings({("model",): model or None}):
            await self.load_content()
            self.model_combo_box.setFocus()  # the reload replaced the combo box, so restore keyboard focus

    def _set_fallback_model(self, model: str) -> None:
        """Replace the first fallback with `model` and keep the others. An empty `model` clears the whole list."""
        self.save_settings(
            lambda settings: {("fallback",): list(dict.fromkeys([model, *settings.fallback[1:]])) if model else None}
        )

    async def _remove_provider(self, name: str) -> None:
        try:
            await provider_setup.remove_provider(self.assistant, name)
        except (KeyringError, SettingsError, OSError) as error:
            self.show_error(f"{name} was not removed. {error}")
        else:
            self.saved.emit()
            await self.load_content()
