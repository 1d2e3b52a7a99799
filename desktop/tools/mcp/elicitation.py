"""Handles MCP elicitation: a server's request, during a call, that the user fill in a form or open a URL."""

import webbrowser
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import mcp_types as types

from desktop.agent.approval.previews import DetailsPreview, FormField, FormPreview
from desktop.agent.approval.requests import ApprovalHandler, ApprovalItem, ApprovalRequest
from desktop.agent.messages import JsonObject
from desktop.common.threads import run_in_thread

_FORMAT_HINTS = {"date": "as 2030-12-31", "date-time": "as 2030-12-31T09:00:00Z"}
_MAX_ATTEMPTS = 5


async def request_user_input(
    server_name: str, question: types.ElicitRequestParams, ask_user: ApprovalHandler
) -> types.ElicitResult:
    """Show `question` to the user and return the response. An invalid form is shown again with its error."""
    if isinstance(question, types.ElicitRequestURLParams):
        preview = DetailsPreview((("Why", question.message), ("Address", question.url)))
        request = ApprovalRequest(
            (ApprovalItem((), f"The MCP server {server_name} asks to open a page in your browser", preview),)
        )
        if not question.url.startswith(("https://", "http://")) or (await ask_user(request)).action != "approve":
            return types.ElicitResult(action="decline")
        await run_in_thread(webbrowser.open, question.url)
        return types.ElicitResult(action="accept")

    field_schemas: dict[str, JsonObject] = question.requested_schema.get("properties", {})
    required_names = question.requested_schema.get("required", ())
    fields = tuple(
        _build_field(name, field_schema, name in required_names) for name, field_schema in field_schemas.items()
    )
    error_message = ""
    for _ in range(_MAX_ATTEMPTS):
        form = FormPreview(question.message, fields)
        item = ApprovalItem(
            (),
            f"The MCP server {server_name} asks",
            form,
            warning=f"This goes to the server {server_name}. Give no password.",
        )
        response = await ask_user(ApprovalRequest((item,), error_message=error_message))
        if response.action != "approve":
            return types.ElicitResult(action="decline")
        fields = tuple(replace(field, value=response.values.get(field.name, field.value)) for field in fields)
        try:
            return types.ElicitResult(action="accept", content=_parse_form_values(fields, field_schemas))
        except ValueError as error:
            error_message = str(error)
    return types.ElicitResult(action="cancel")


def _get_choices(field_schema: JsonObject) -> dict[str, Any]:
    """Return the allowed values of `field_schema`, keyed by a unique label."""
    field_schema = field_schema.get("items", field_schema)
    if options := field_schema.get("oneOf") or field_schema.get("anyOf"):
        pairs = [(option.get("title", option["const"]), option["const"]) for option in options]
    else:
        pairs = list(
            zip(
                field_schema.get("enumNames") or field_schema.get("enum", ()),
                field_schema.get("enum", ()),
                strict=False,
            )
        )
    labels = [label for label, _ in pairs]
    return {(str(label) if labels.count(label) == 1 else f"{label} ({value})"): value for label, value in pairs}


def _build_field(name: str, field_schema: JsonObject, is_required: bool) -> FormField:
    choices = _get_choices(field_schema)
    default = field_schema.get("default")
    label = ": ".join(filter(None, [field_schema.get("title") or name, field_schema.get("description")]))
    if field_schema.get("type") == "boolean":
        return FormField(name, label, "true" if default is True else "false", input_type="switch")
    if field_schema.get("type") == "array":
        default_label = ", ".join(text for text, value in choices.items() if value in (default or ()))
        return FormField(name, f"{label} (any of {', '.join(choices)})", default_label, is_required=is_required)
    if choices:
        default_label = next((text for text, value in choices.items() if value == default), "")
        options = tuple(choices) if is_required or default_label else ("", *choices)
        return FormField(name, label, default_label, input_type="choice", choices=options, is_required=is_required)
    hint = _FORMAT_HINTS.get(field_schema.get("format", ""))
    return FormField(
        name, f"{label} ({hint})" if hint else label, "" if default is None else str(default), is_required=is_required
    )


def _parse_form_values(fields: tuple[FormField, ...], field_schemas: Mapping[str, JsonObject]) -> JsonObject:
    content = {}
    for field in fields:
        field_schema = field_schemas[field.name]
        try:
            if field.value.strip():
                content[field.name] = _parse_field_value(field.value, field_schema)
            elif field.is_required:
                raise ValueError("needs an answer")
        except ValueError as error:
            raise ValueError(f"“{field_schema.get('title') or field.name}” {error}.") from None
    return content


def _parse_field_value(text: str, field_schema: JsonObject) -> Any:
    json_type = field_schema.get("type")
    choices = _get_choices(field_schema)
    if json_type == "boolean":
        return text.strip().lower() in ("true", "yes", "y")
    if choices:
        values_by_label = {str(value): value for value in choices.values()} | choices
        selected_labels = (
            [text] if json_type != "array" or text in values_by_label else [label.strip() for label in text.split(",")]
        )
        if not all(label in values_by_label for label in selected_labels):
            raise ValueError(f"must be among {', '.join(choices)}")
        _check_bounds(len(selected_labels), field_schema.get("minItems"), field_schema.get("maxItems"), unit=" choices")
        return [values_by_label[label] for label in selected_labels] if json_type == "array" else values_by_label[text]
    if json_type in ("integer", "number"):
        try:
            number = int(text) if json_type == "integer" or text.strip().lstrip("-").isdigit() else float(text)
            int(number)  # nan and inf are not JSON
        except ValueError, OverflowError:
            raise ValueError("must be a whole number" if json_type == "integer" else "must be a number") from None
        _check_bounds(number, field_schema.get("minimum"), field_schema.get("maximum"))
        return number
    _check_bounds(len(text), field_schema.get("minLength"), field_schema.get("maxLength"), unit=" characters")
    return text


def _check_bounds(amount: float, minimum: float | None, maximum: float | None, unit: str = "") -> None:
    verb = "have" if unit else "be"
    if minimum is not None and amount < minimum:
        raise ValueError(f"must {verb} at least {minimum}{unit}")
    if maximum is not None and amount > maximum:
        raise ValueError(f"must {verb} at most {maximum}{unit}")
