"""Adds a native chart, with its data in an embedded workbook, to a slide."""

import io
from typing import Any, cast

import xlsxwriter
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE, XL_LABEL_POSITION, XL_LEGEND_POSITION, XL_TICK_LABEL_POSITION, XL_TICK_MARK
from pptx.enum.dml import MSO_THEME_COLOR
from pptx.util import Pt

from desktop.tools.documents.markdown.blocks import Chart

CHART_TYPES = frozendict(
    column=XL_CHART_TYPE.COLUMN_CLUSTERED,
    bar=XL_CHART_TYPE.BAR_CLUSTERED,
    line=XL_CHART_TYPE.LINE,
    pie=XL_CHART_TYPE.PIE,
)
_MAX_LABELED_VALUES = 16


class _TextSafeChartData(CategoryChartData):
    @property
    def xlsx_blob(self) -> bytes:
        """The embedded workbook. python-pptx's own would store a category such as =A1 as a formula."""
        buffer = io.BytesIO()
        options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
        with xlsxwriter.Workbook(buffer, options) as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_column(1, 0, [category.label for category in self.categories])
            for column, series in enumerate(self, 1):
                sheet.write_column(0, column, [series.name, *series.values])
        return buffer.getvalue()


def build_chart_data(chart: Chart) -> Any:
    data: Any = cast(Any, _TextSafeChartData)(number_format=chart.number_format)
    data.categories = chart.categories
    for series in chart.series:
        data.add_series(series.name, series.values)
    return data


def add_chart(slide: Any, chart: Chart, box: tuple[int, int, int, int]) -> Any:
    """Add `chart` at `box`, which is (left, top, width, height) in EMU, and return its shape."""
    shape = slide.shapes.add_chart(CHART_TYPES[chart.kind], *box, build_chart_data(chart))
    native_chart = shape.chart
    native_chart.font.size = Pt(14)
    title = chart.title or (chart.series[0].name if len(chart.series) == 1 else "")
    native_chart.has_title = bool(title)
    if title:
        native_chart.chart_title.text_frame.text = title
        font = native_chart.chart_title.text_frame.paragraphs[0].runs[0].font
        font.size, font.bold = Pt(16), True
    native_chart.has_legend = len(chart.series) > 1 or chart.kind == "pie"
    if native_chart.has_legend:
        native_chart.legend.position = XL_LEGEND_POSITION.BOTTOM
        native_chart.legend.include_in_layout = False
    plot = native_chart.plots[0]
    plot.vary_by_categories = chart.kind == "pie"
    has_labels = chart.kind == "pie" or (
        chart.kind != "line" and len(chart.categories) * len(chart.series) <= _MAX_LABELED_VALUES
    )
    for series in plot.series if has_labels else ():
        series.data_labels.show_value = True
        series.data_labels.position = XL_LABEL_POSITION.OUTSIDE_END
    if chart.kind in ("column", "bar"):
        plot.gap_width = 60
        for series in plot.series:
            series.invert_if_negative = False  # PowerPoint would draw a negative bar with no fill.
    if chart.kind != "pie":
        category_axis, value_axis = native_chart.category_axis, native_chart.value_axis
        category_axis.reverse_order = chart.kind == "bar"
        category_axis.major_tick_mark = value_axis.major_tick_mark = XL_TICK_MARK.NONE
        category_axis.tick_label_position = XL_TICK_LABEL_POSITION.LOW
        value_axis.visible = value_axis.has_major_gridlines = not has_labels
        value_axis.tick_labels.number_format = chart.number_format
        value_axis.format.line.fill.background()
        if chart.kind != "line" and all((value or 0) >= 0 for series in chart.series for value in series.values):
            value_axis.minimum_scale = 0  # An automatic minimum would exaggerate the differences.
        if not has_labels:
            color = value_axis.major_gridlines.format.line.color
            color.theme_color, color.brightness = MSO_THEME_COLOR.BACKGROUND_1, -0.15
    return shape
