"""The operations that `edit_sheet` accepts. This module loads no parser, so the tool's schema can import it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

Color = Annotated[str, Field(pattern=r"^#?[0-9A-Fa-f]{6}$")]
ChartType = Literal["column", "bar", "line", "pie", "area", "scatter"]


@dataclass(frozen=True, kw_only=True)
class CellFormat:
    """A property that is None is left unchanged."""

    number_format: str | None = None
    bold: bool | None = None
    italic: bool | None = None
    font_color: Color | None = None
    fill_color: Color | None = None
    align: Literal["left", "center", "right"] | None = None
    wrap: bool | None = None
    border: bool | None = None
    column_width: Annotated[float, Field(gt=0, le=255)] | None = None


@dataclass(frozen=True, kw_only=True)
class SheetOperation:
    action: Literal[
        "insert_rows",
        "delete_rows",
        "insert_columns",
        "delete_columns",
        "add_sheet",
        "rename_sheet",
        "sort",
        "format",
        "add_chart",
    ]
    sheet: str = ""
    range: str = ""
    name: str = ""
    by: tuple[str, ...] = ()
    descending: bool = False
    format: CellFormat | None = None
    chart_type: ChartType = "column"
