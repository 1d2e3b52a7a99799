"""Extracts the text of DrawingML shapes, tables, diagrams and charts, which all OOXML formats share."""

from collections.abc import Iterator, Mapping

from desktop.tools.documents.base.markup import (
    format_image_marker,
    format_strikethrough,
    format_superscript,
    format_table_row,
)
from desktop.tools.documents.ooxml.equations import format_equation
from desktop.tools.documents.ooxml.package import Element, get_attribute, get_local_name
from desktop.tools.documents.ooxml.symbols import decode_symbol_text

EMBEDDED_OBJECT_TEXT = "[Embedded object, not read]"


def iter_drawing_lines(element: Element, link_targets: Mapping[str, str] = frozendict()) -> Iterator[str]:
    """Yield the lines below `element`. `link_targets` maps relationship ids to URLs."""
    for child in element:
        match get_local_name(child):
            case "tr":
                cells = child.iterfind("{*}tc")
                yield format_table_row(["\n".join(iter_drawing_lines(cell, link_targets)) for cell in cells])
            case "pic":
                yield format_image_marker(get_attribute(child.find(".//{*}cNvPr"), "descr"))
            case "oleObj":
                yield EMBEDDED_OBJECT_TEXT
            case "p":
                if text := "".join(_format_run(run, link_targets) for run in child).strip():
                    yield text
            case "Fallback":  # a copy for older programs
                pass
            case _:
                yield from iter_drawing_lines(child, link_targets)


def _format_run(run: Element, link_targets: Mapping[str, str]) -> str:
    if get_local_name(run) == "br":
        return "\n"
    if (equation := run.find(".//{*}oMath")) is not None:
        return format_equation(equation)
    text: str = run.findtext("{*}t", "")
    if (properties := run.find("{*}rPr")) is None:
        return text
    text = decode_symbol_text(text, get_attribute(properties.find("{*}sym"), "typeface"), is_run_font=False)
    if properties.get("baseline", "0")[:1] not in "-0":
        text = format_superscript(text)
    if properties.get("strike", "noStrike") != "noStrike":
        text = format_strikethrough(text)
    target = link_targets.get(get_attribute(properties.find("{*}hlinkClick"), "id"), "")
    return text if target.removeprefix("mailto:") in (text, "") else f"{text} ({target})"


def format_chart_title(chart: Element) -> str:
    return f"[Chart] {', '.join(iter_drawing_lines(chart))}".strip()


def iter_chart_lines(chart: Element) -> Iterator[str]:
    yield format_chart_title(chart)
    for series in chart.iter("{*}ser"):
        labels = _get_series_points(series, "cat") or _get_series_points(series, "xVal")
        values = _get_series_points(series, "val") or _get_series_points(series, "yVal")
        pairs = (f"{labels.get(index, index)}: {value}" for index, value in values.items())
        yield format_table_row([series.findtext("{*}tx//{*}v", ""), *pairs])


def _get_series_points(series: Element, name: str) -> dict[str, str]:
    return {point.get("idx"): point.findtext("{*}v", "") for point in series.findall(f"{{*}}{name}//{{*}}pt")}
