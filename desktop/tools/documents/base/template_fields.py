"""Resolves the {{name}} fields of a template, whatever its format."""

import re
from collections.abc import Callable, Iterable, Mapping

from desktop.agent.tool import ToolError
from desktop.tools.documents.base.edits import TemplateValues

FIELD_PATTERN = re.compile(r"\{\{\s*([^{}\s](?:[^{}\n]*[^{}\s])?)\s*\}\}")


class TemplateFields:
    """Looks up the values of fields, and records the fields that have none and the values that no field uses."""

    def __init__(self, values: TemplateValues, escape: Callable[[str], str] = str) -> None:
        self.escape = escape  # applied to each value by `fill_text`
        self.scalars = {name: value for name, value in values.items() if isinstance(value, str)}
        self.lists = {name: value for name, value in values.items() if not isinstance(value, str)}
        self.missing_names: dict[str, None] = {}
        self.unused_names = dict.fromkeys(values)

    def list_repetitions(self, text: str) -> list[dict[str, str]] | None:
        """Return the values for each copy of the row that contains `text`, or None if the row does not repeat.

        The fields of a list of objects named items are written as {{items.price}} or {{price}}.
        """
        names = set(FIELD_PATTERN.findall(text))
        used_lists = {}
        for list_name, items in self.lists.items():
            rows = [
                {**item, **{f"{list_name}.{key}": value for key, value in item.items()}}
                if isinstance(item, Mapping)
                else {list_name: item}
                for item in items
            ]
            provided_names = {name for row in rows for name in row} - self.scalars.keys()
            if any(name in provided_names or name.partition(".")[0] == list_name for name in names):
                used_lists[list_name] = rows
        if not used_lists:
            return None
        # Lists of objects may share keys. One that has every field of the row is then the row's only source.
        unresolved_names = names - self.scalars.keys()
        complete_lists = [name for name, rows in used_lists.items() if rows and unresolved_names <= rows[0].keys()]
        if len(complete_lists) > 1:
            raise ToolError(
                f"The lists {', '.join(complete_lists)} fit the same row. Give the row's values in one list."
            )
        used_lists = {name: used_lists[name] for name in complete_lists or used_lists}
        if len(set(map(len, used_lists.values()))) > 1:
            raise ToolError(f"The lists {', '.join(used_lists)} fill the same row, so they must have the same length.")
        for list_name in used_lists:
            self.unused_names.pop(list_name, None)
        return [
            {name: value for row in rows for name, value in row.items()}
            for rows in zip(*used_lists.values(), strict=True)
        ]

    def get_value(self, name: str, row_values: Mapping[str, str]) -> str:
        if name in row_values:
            return row_values[name]
        if name not in self.scalars:
            self.missing_names[name] = None
        self.unused_names.pop(name, None)
        return self.scalars.get(name, "")

    def fill_text(self, text: str, row_values: Mapping[str, str] = frozendict()) -> str:
        return FIELD_PATTERN.sub(lambda match: self.escape(self.get_value(match[1], row_values)), text)

    def check_complete(self) -> tuple[str, ...]:
        """Raise ToolError if a field had no value. Otherwise return a note about any unused values."""
        if self.missing_names:
            raise ToolError(
                f'values has no text for {_format_fields(self.missing_names)}. Give each one, or "" to leave it blank. '
                'To repeat a table row, give a list such as "items": [{"name": "Tea"}], with every field in each.'
            )
        return (f"The template has no field {_format_fields(self.unused_names)}.",) if self.unused_names else ()


def _format_fields(names: Iterable[str]) -> str:
    return ", ".join(f"{{{{{name}}}}}" for name in names)
