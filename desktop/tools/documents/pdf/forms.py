"""Fills the fields of a PDF form."""

from collections.abc import Mapping
from typing import Any

from pypdf import PageObject, PdfWriter
from pypdf.generic import ArrayObject, NameObject

from desktop.agent.tool import ToolError

_CHECKED_WORDS = ("true", "yes", "on", "x", "1", "checked")
_UNCHECKED_WORDS = ("false", "no", "off", "", "0", "unchecked")
_RADIO_FLAG = 1 << 15
_EDITABLE_CHOICE_FLAG = 1 << 18


def fill_form(writer: PdfWriter, values: Mapping[str, str]) -> list[str]:
    """Set `values` by field name, and return notices. Raises ToolError for an unknown field or an invalid value."""
    all_fields = writer.get_fields() or {}
    fields = {name: field for name, field in all_fields.items() if field.get("/FT") in ("/Tx", "/Btn", "/Ch")}
    if not fields:
        raise ToolError("This PDF has no form fields to fill. Use stamps to place a picture on it.")
    if unknown_names := [name for name in values if name not in fields]:
        field_list = "; ".join(_describe_field(name, field) for name, field in fields.items())
        raise ToolError(f"The form has no field named {', '.join(map(repr, unknown_names))}. It has: {field_list}.")
    pdf_values = {name: _convert_value(name, fields[name], value) for name, value in values.items()}
    # A viewer that supports XFA would show the old values from that second copy of the form.
    form: Any = writer.root_object["/AcroForm"]
    form.pop("/XFA", None)
    for page in writer.pages:
        _fill_page(writer, page, pdf_values)
    if any(text.encode("cp1252", "ignore").decode("cp1252") != text for text in pdf_values.values()):
        return ["The form's font may lack some of these characters. Check how they appear."]
    return []


def _fill_page(writer: PdfWriter, page: PageObject, values: Mapping[str, str]) -> None:
    """pypdf also matches partial names, so "name" would overwrite "spouse.name". It is given one widget at a time."""
    key = NameObject("/Annots")
    annotations = page.annotations or ArrayObject()
    for annotation in annotations:
        if (name := _get_qualified_name(annotation.get_object())) in values:
            page[key] = ArrayObject([annotation])
            writer.update_page_form_field_values(page, {name: values[name]}, auto_regenerate=True)
            page[key] = annotations


def _get_qualified_name(field: Any) -> str:
    parent_name = _get_qualified_name(field["/Parent"]) if "/Parent" in field else ""
    return ".".join(filter(None, [parent_name, field.get("/T")]))


def _list_options(field: Any) -> dict[str, str]:
    """Map each label and export value that `field` accepts to the value that is stored for it."""
    if field["/FT"] == "/Btn":
        return {state.removeprefix("/"): state for state in field.get("/_States_", ()) if state != "/Off"}
    pairs = [option if isinstance(option, list) else [option, option] for option in field.get("/Opt", ())]
    return {str(text): str(pair[0]) for pair in pairs for text in pair}


def _describe_field(name: str, field: Any) -> str:
    details = filter(None, [field.get("/TU"), " or ".join(_list_options(field))])
    return " ".join([repr(name), *(f"({detail})" for detail in details)])


def _convert_value(name: str, field: Any, text: str) -> str:
    flags = int(field.get("/Ff", 0))
    if field["/FT"] == "/Tx":
        if len(text) > (max_length := field.indirect_reference.get_object().get("/MaxLen") or len(text)):
            raise ToolError(f"The field {name!r} holds at most {max_length} characters. Shorten its value.")
        return text
    options = _list_options(field)
    word = text.removeprefix("/").casefold()
    if matches := [stored for label, stored in options.items() if label.casefold() == word]:
        return matches[0]
    if field["/FT"] == "/Ch" and (flags & _EDITABLE_CHOICE_FLAG or not text):
        return text
    if field["/FT"] == "/Btn" and word in _UNCHECKED_WORDS:
        return "/Off"
    if field["/FT"] == "/Btn" and word in _CHECKED_WORDS and not flags & _RADIO_FLAG:
        return next(iter(options.values()), "/Yes")
    raise ToolError(f"{text!r} is not a choice of the field {_describe_field(name, field)}.")
