"""The Spending page: spending limits and the fallback models."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QComboBox, QDoubleSpinBox

from desktop.agent.model_info import ModelRef
from desktop.application.status import get_daily_spending
from desktop.models.pricing import format_dollars
from desktop.ui.pages.base import Page, create_card, create_field, create_list, create_list_entry, create_section
from desktop.ui.pages.settings_writer import set_membership
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Label,
    LayoutItem,
    clear_layout,
    create_column,
    create_row,
    populate_layout,
)
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels


class SpendingPage(Page):
    async def load_content(self) -> None:
        daily_total_label = Label("Adding up today's replies…", "muted", wrap=True)
        self.fallback_layout = create_column()
        self.set_content(
            create_section("Spending limits", "At a limit, Sayso pauses and asks before it goes on. 0 means no limit."),
            create_card(
                create_row(
                    self._create_limit_field("chat", "Limit for a chat"),
                    self._create_limit_field("day", "Limit for a day"),
                    STRETCH,
                    spacing=24,
                ),
                daily_total_label,
            ),
            create_section("Fallback", "If your model is unavailable, Sayso asks the first one here that works."),
            self.fallback_layout,
            self._create_add_fallback_row(),
        )
        self._render_fallbacks()
        spending = await get_daily_spending(self.assistant)
        unpriced_suffix = (
            f" Not counted, for lack of a price: {', '.join(sorted(spending.unpriced_models))}."
            if spending.unpriced_models
            else ""
        )
        daily_total_label.setText(f"Spent today: {format_dollars(spending.cost_usd)}.{unpriced_suffix}")

    def _create_limit_field(self, key: str, name: str) -> LayoutItem:
        spin_box = QDoubleSpinBox(prefix="$", maximum=100_000)
        spin_box.setAccessibleName(name)
        spin_box.setKeyboardTracking(False)
        spin_box.setValue(getattr(self.settings.spending, key))
        spin_box.setFixedWidth(scale_pixels(120))
        spin_box.valueChanged.connect(lambda value: self.save_settings({("spending", key): value or None}))
        return create_field(name, spin_box)

    def _render_fallbacks(self) -> None:
        entries = []
        for index, model in enumerate(self.settings.fallback):
            move_up_buttons = (
                [Button(f"Move {model} up", partial(self._move_fallback_up, model), role="icon", icon="up")]
                if index
                else []
            )
            remove_button = Button(f"Remove {model}", partial(self._remove_fallback, model), role="icon", icon="close")
            entries.append(create_list_entry("spark", f"{index + 1}. {model}", "", *move_up_buttons, remove_button))
        clear_layout(self.fallback_layout)
        populate_layout(
            self.fallback_layout, [create_list(entries, "No fallback. A chat goes only to the model that you chose.")]
        )

    def _create_add_fallback_row(self) -> LayoutItem:
        self.model_combo_box = QComboBox(editable=True)
        self.model_combo_box.setAccessibleName("Fallback model")
        self.model_combo_box.addItems(
            [f"{name}/{model_id}" for name, provider in self.settings.providers.items() for model_id in provider.models]
        )
        self.model_combo_box.setCurrentIndex(-1)
        if line_edit := self.model_combo_box.lineEdit():
            line_edit.setPlaceholderText("Choose a model, or type provider/model")
            line_edit.returnPressed.connect(lambda: spawn_task(self._add_fallback(), self))
        input_row = create_row(
            self.model_combo_box, Button("Add to the fallback", self._add_fallback, icon="plus", text="Add")
        )
        input_row.setStretch(0, 1)
        return input_row

    async def _add_fallback(self) -> None:
        model = self.model_combo_box.currentText().strip()
        model_ref = ModelRef.parse(model)
        if not model_ref.model_id or model_ref.provider not in self.settings.providers:
            provider_names = ", ".join(self.settings.providers) or "none yet: add one under Providers"
            self.show_error(f"Name a provider and its model, as provider/model. Your providers: {provider_names}.")
            return
        is_saved = await self._save_fallbacks(lambda models: [*models, model])
        if is_saved and self.model_combo_box.currentText().strip() == model:  # keep text typed during the save
            self.model_combo_box.clearEditText()

    async def _remove_fallback(self, model: str) -> None:
        await self._save_fallbacks(lambda models: set_membership(models, model, is_member=False))

    async def _move_fallback_up(self, model: str) -> None:
        def move_model(models: tuple[str, ...]) -> list[str]:
            reordered = list(models)
            if model in models[1:]:
                index = models.index(model)
                reordered.insert(index - 1, reordered.pop(index))
            return reordered

        await self._save_fallbacks(move_model)

    async def _save_fallbacks(self, transform: Callable[[tuple[str, ...]], list[str]]) -> bool:
        """Replace the fallback list with `transform(list)`, without duplicates. Return whether it was saved."""
        is_saved = await self.save_settings(
            lambda settings: {("fallback",): list(dict.fromkeys(transform(settings.fallback))) or None}
        )
        self._render_fallbacks()
        return is_saved
