"""Computes the heading marks and list labels of paragraphs, which references such as "clause 4.2" depend on."""

import re

from desktop.tools.documents.ooxml.package import Element, OfficePackage, get_attribute

_ROMAN_NUMERALS = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40, "x": 10, "ix": 9}
_ROMAN_NUMERALS |= {"v": 5, "iv": 4, "i": 1}


class ParagraphNumbering:
    """A document's styles and list definitions, with the current counter of each list."""

    def __init__(self, package: OfficePackage) -> None:
        def load_definitions(relationship_type: str, tag: str, key: str) -> dict[str, Element]:
            parts = package.get_related_parts(package.main_part, relationship_type).values()
            return {
                get_attribute(element, key): element
                for part in parts
                for element in package.get_xml(part).iterfind(tag)
            }

        self.styles = load_definitions("styles", "{*}style", "styleId")
        self.lists = load_definitions("numbering", "{*}num", "numId")
        self.abstract_numberings = load_definitions("numbering", "{*}abstractNum", "abstractNumId")
        self.counters: dict[str, dict[int, int]] = {}  # Keyed by abstract numbering id, then by level.
        self.started_levels: set[tuple[str, int]] = set()

    def get_heading_style_id(self, level: int) -> str:
        """Return the id of the heading style for `level`, or "" if the document has none."""
        return next(
            (
                key
                for key, style in self.styles.items()
                if _get_child_value(style, "{*}name").lower() == f"heading {level}"
            ),
            "",
        )

    def compute_prefix(self, paragraph: Element) -> str:
        """Return the heading mark and list label of `paragraph`.

        This advances the list counters, so the numbers are correct only if it is called once for each paragraph, in
        document order.
        """
        if (properties := paragraph.find("{*}pPr")) is None:
            return ""
        inheritance_chain = [paragraph]
        style = self.styles.get(_get_child_value(properties, "{*}pStyle"))
        name = "" if style is None else _get_child_value(style, "{*}name").lower()
        while style is not None and style not in inheritance_chain:
            inheritance_chain.append(style)
            style = self.styles.get(_get_child_value(style, "{*}basedOn"))
        list_id, level = (
            next(
                filter(None, (_get_child_value(element, "{*}pPr/{*}numPr/{*}" + tag) for element in inheritance_chain)),
                "0",
            )
            for tag in ("numId", "ilvl")
        )
        label = self._compute_list_label(list_id, min(8, int(level))) if list_id in self.lists else ""
        if heading := re.fullmatch(r"heading (\d)|title", name):
            return f"{'#' * int(heading[1] or 1)} {label.lstrip()}"
        return label

    def _compute_list_label(self, list_id: str, level: int) -> str:
        list_element = self.lists[list_id]
        abstract_id = _get_child_value(list_element, "{*}abstractNumId")
        definitions = [
            *(self.abstract_numberings[abstract_id].iter("{*}lvl") if abstract_id in self.abstract_numberings else ()),
            *list_element.iter("{*}lvl"),
        ]
        levels = {int(get_attribute(definition, "ilvl", "0")): definition for definition in definitions}
        if level not in levels:
            return ""
        if _get_child_value(levels[level], "{*}numFmt") == "bullet":
            return "  " * level + "- "

        def get_start_value(depth: int) -> int:
            return int(_get_child_value(levels[depth], "{*}start") or 1) if depth in levels else 1

        counts = {depth: count for depth, count in self.counters.get(abstract_id, {}).items() if depth <= level}
        counts[level] = counts[level] + 1 if level in counts else get_start_value(level)
        if (list_id, level) not in self.started_levels:
            self.started_levels.add((list_id, level))
            for override in list_element.iterfind("{*}lvlOverride"):
                if get_attribute(override, "ilvl") == str(level) and (
                    start := _get_child_value(override, "{*}startOverride")
                ):
                    counts[level] = int(start)
        self.counters[abstract_id] = counts

        def format_counter(match: re.Match[str]) -> str:
            depth = int(match[1]) - 1
            is_legal_numbering = levels[level].find("{*}isLgl") is not None
            number_format = (
                "" if is_legal_numbering or depth not in levels else _get_child_value(levels[depth], "{*}numFmt")
            )
            return format_list_number(counts.setdefault(depth, get_start_value(depth)), number_format)

        label = re.sub(r"%([1-9])", format_counter, _get_child_value(levels[level], "{*}lvlText"))
        return f"{'  ' * level}{label} " if label else ""


def _get_child_value(element: Element, path: str) -> str:
    return get_attribute(element.find(path), "val")


def format_list_number(number: int, number_format: str) -> str:
    text = f"{number:02}" if number_format == "decimalZero" else str(number)
    if number_format.endswith("Letter") and 0 < number < 4000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif number_format.endswith("Roman") and 0 < number < 4000:
        text = ""
        for letters, value in _ROMAN_NUMERALS.items():
            repeat_count, number = divmod(number, value)
            text += letters * repeat_count
    return text.upper() if number_format.startswith("upper") else text
