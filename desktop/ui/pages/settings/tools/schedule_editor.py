"""The form that edits one schedule, and its recurrence picker."""

import calendar
import re
from collections import defaultdict
from collections.abc import Sequence

from PySide6.QtCore import QTime
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QTimeEdit

from desktop.agent.approval.previews import FormField
from desktop.agent.tool import ToolError
from desktop.tools.schedules import timing
from desktop.ui.pages.base import create_field
from desktop.ui.widgets.controls import (
    STRETCH,
    Frame,
    Label,
    create_check_box,
    create_column,
    create_combo_box,
    create_line_edit,
    create_row,
    create_text_edit,
)

# The keys are values of the cron day-of-week field.
_RECURRENCE_LABELS = {"*": "Every day", "1-5": "Every weekday"}
_RECURRENCE_LABELS |= {
    str((weekday_index + 1) % 7): f"Every {day}" for weekday_index, day in enumerate(calendar.day_name)
}
_RECURRENCE_LABELS["other"] = "Other times"
# The keys are form field names.
_TRIGGER_LABELS = {"when": "At set times", "on_mail": "When a mail arrives", "on_file": "When a file appears"}
_ACTION_LABELS = {"prompt": "Send a prompt to the model", "script": "Run a script, with no model"}


class ScheduleEditor(Frame):
    """Shows the `fields` from `form.build_form_fields` as inputs."""

    def __init__(self, fields: Sequence[FormField]) -> None:
        fields_by_name = {field.name: field for field in fields}
        values = defaultdict(str, {field.name: field.value for field in fields})
        self.name_edit = create_line_edit("Name", fields_by_name["name"].value, "Morning brief")
        self._recurrence_picker = RecurrencePicker(values["when"] or "0 8 * * 1-5")
        self._check_boxes = {
            field.name: create_check_box(field.label, field.value == "true")
            for field in fields
            if field.input_type == "switch"
        }
        self._text_edits = {
            "prompt": create_text_edit(
                "Prompt", values["prompt"], "Brief me on my inbox, and draft replies.", line_count=4
            ),
            "script": create_text_edit("Script", values["script"], "for item in items: …", line_count=8),
            **{
                kind: create_text_edit(fields_by_name[kind].label, fields_by_name[kind].value, line_count=2)
                for kind in ("read", "write")
            },
        }
        self._text_edits["script"].setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self._line_edits = {
            "on_mail": create_line_edit("Mail query", values["on_mail"], "subject:invoice has:attachment"),
            "account": create_line_edit("Mail account", values["account"], "All accounts"),
            "on_file": create_line_edit("File pattern", values["on_file"], "~/Downloads/*.pdf"),
        }
        self._trigger_combo_box, self._action_combo_box = (
            create_combo_box(
                name,
                labels,
                next(key for key in labels if key in fields_by_name),
                on_change=lambda _: self._show_chosen_fields(),
            )
            for name, labels in (("Trigger", _TRIGGER_LABELS), ("Action", _ACTION_LABELS))
        )
        script_hint = "The list named items holds the new mail ids or paths."
        self._optional_frames: dict[str, Frame] = {
            "when": self._recurrence_picker,
            **{
                name: Frame(layout=create_field(edit.accessibleName(), edit)) for name, edit in self._line_edits.items()
            },
            "prompt": Frame(layout=create_field("Prompt", self._text_edits["prompt"])),
            "script": Frame(layout=create_field("Script", self._text_edits["script"], script_hint)),
        }
        approval_hint = "Anything else waits for you as a card, and sending mail always does."
        layout = create_column(
            create_field("Name", self.name_edit),
            create_row(
                create_field("Trigger", self._trigger_combo_box), create_field("Action", self._action_combo_box)
            ),
            *self._optional_frames.values(),
            create_field("Without asking", create_column(*self._check_boxes.values(), spacing=6), approval_hint),
            *(create_field(fields_by_name[kind].label, self._text_edits[kind]) for kind in ("read", "write")),
            spacing=14,
            margins=14,
        )
        super().__init__("card", layout)
        self._show_chosen_fields()

    def get_values(self) -> dict[str, str]:
        """Return the inputs by field name, in the format that `form.parse_form_values` accepts."""
        values = {name: str(check_box.isChecked()).lower() for name, check_box in self._check_boxes.items()}
        values |= {name: edit.toPlainText() for name, edit in self._text_edits.items()}
        values |= {name: edit.text() for name, edit in self._line_edits.items()}
        values |= {"name": self.name_edit.text(), "when": self._recurrence_picker.get_expression()}
        return values | dict.fromkeys(self._get_unused_field_names(), "")

    def _get_unused_field_names(self) -> set[str]:
        chosen_names = {self._trigger_combo_box.currentData(), self._action_combo_box.currentData()}
        return self._optional_frames.keys() - chosen_names - ({"account"} if "on_mail" in chosen_names else set())

    def _show_chosen_fields(self) -> None:
        unused_names = self._get_unused_field_names()
        for name, frame in self._optional_frames.items():
            frame.setVisible(name not in unused_names)


class RecurrencePicker(Frame):
    """Edits `time_spec` as a weekday and a time, or as a raw cron expression or date."""

    def __init__(self, time_spec: str) -> None:
        super().__init__()
        match = re.fullmatch(r"(\d+) (\d+) \* \* (\S+)", time_spec)
        weekly_match = match if match and match[3] in _RECURRENCE_LABELS else None
        self._repeat_combo_box = create_combo_box(
            "Repeat",
            _RECURRENCE_LABELS,
            weekly_match[3] if weekly_match else "other",
            on_change=lambda _: self._on_input_changed(),
        )
        self._time_edit = QTimeEdit(QTime(int(weekly_match[2]), int(weekly_match[1])) if weekly_match else QTime(8, 0))
        self._time_edit.setAccessibleName("Time")
        self._time_edit.setDisplayFormat("HH:mm")
        self._expression_edit = create_line_edit("Cron line or date", time_spec, "0 8 * * 1-5, or YYYY-MM-DD HH:MM")
        self._description_label = Label(wrap=True)
        controls = create_row(self._repeat_combo_box, self._time_edit, self._expression_edit, STRETCH)
        controls.setStretch(2, 3)
        self.setLayout(create_field("When", create_column(controls, self._description_label, spacing=5)))
        self._time_edit.timeChanged.connect(self._on_input_changed)
        self._expression_edit.textChanged.connect(self._on_input_changed)
        self._on_input_changed()

    def get_expression(self) -> str:
        day_of_week = self._repeat_combo_box.currentData()
        selected_time = self._time_edit.time()
        return (
            self._expression_edit.text()
            if day_of_week == "other"
            else f"{selected_time.minute()} {selected_time.hour()} * * {day_of_week}"
        )

    def _on_input_changed(self) -> None:
        is_custom = self._repeat_combo_box.currentData() == "other"
        self._time_edit.setVisible(not is_custom)
        self._expression_edit.setVisible(is_custom)
        try:
            time_spec = timing.validate_time_spec(self.get_expression())
        except ToolError as error:
            self._description_label.show_message(str(error), "error")
        else:
            prefix = f"{timing.describe_time_spec(time_spec)}. " if is_custom else ""
            self._description_label.show_message(f"{prefix}Next: {timing.format_next_runs(time_spec)}", "meta")
