"""The preview and edit form of a schedule. Tool calls, approval edits and Settings all use `parse_form_values`."""

import ast
import os
from collections.abc import Mapping
from dataclasses import replace

from desktop.agent.approval.policy import Grant, is_within_any
from desktop.agent.approval.previews import DetailsPreview, FormField, escape_single_line
from desktop.agent.tool import ToolError
from desktop.tools.disk.filesystem import find_existing_ancestor
from desktop.tools.disk.globs import Glob, is_glob_pattern
from desktop.tools.mail.settings import MAIL_SECTION
from desktop.tools.schedules import limits, timing
from desktop.tools.schedules.store import ScheduleDefinition
from desktop.tools.toolbox import Kit
lazy from desktop.tools.mail.imap.query import parse_query

MAX_NAME_CHARACTERS = 80
MAX_PROMPT_CHARACTERS = 20_000

_PROMPT_PERMISSIONS_TEXT = (
    "read your mail and granted folders, open addresses in the prompt, and do what you have always allowed"
)
_SCRIPT_PERMISSIONS_TEXT = "read your mail and granted folders, and do what you have always allowed"


def get_optional_grants(kit: Kit) -> dict[str, Grant]:
    """Return the non-directory grants that a schedule can have, by form field name. Sending mail is never one."""
    grants = {}
    for name, account in kit.settings.current.get_section(MAIL_SECTION).items():
        grants[f"draft/{name}"] = Grant("draft", name, f"save drafts in {account.address}")
        grants[f"mailbox/{name}"] = Grant("mailbox", name, f"file, flag and trash mail in {account.address}")
    return grants | {"search": Grant("search", "", "search the web and open what it finds")}


def build_form_fields(kit: Kit, definition: ScheduleDefinition) -> tuple[FormField, ...]:
    granted = {(grant.kind, grant.target) for grant in definition.grants}

    def format_directories(kind: str) -> str:
        return "\n".join(kit.paths.show(grant.target) for grant in definition.grants if grant.kind == kind)

    return (
        FormField("name", "Name", definition.name, is_required=True),
        FormField("script", "Script", definition.script, input_type="text", is_required=True)
        if definition.script
        else FormField("prompt", "Prompt", definition.prompt, input_type="text", is_required=True),
        *_build_trigger_fields(kit, definition),
        *(
            FormField(
                name, f"May {grant.label}", str((grant.kind, grant.target) in granted).lower(), input_type="switch"
            )
            for name, grant in get_optional_grants(kit).items()
        ),
        FormField("read", "More folders that it may read, one a line", format_directories("read"), input_type="text"),
        FormField("write", "Folders that it may change, one a line", format_directories("write"), input_type="text"),
    )


def parse_form_values(kit: Kit, values: Mapping[str, str]) -> ScheduleDefinition:
    """Validate the form's `values` and return the definition. Raise ToolError for an invalid value."""
    name = " ".join(values["name"].split())
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise ToolError(f"Give the schedule a name of 1 to {MAX_NAME_CHARACTERS} characters.")
    prompt, script = _parse_action(values)
    definition = _parse_trigger(kit, values)
    grants = [grant for key, grant in get_optional_grants(kit).items() if values.get(key) == "true"]
    for kind in ("read", "write"):
        lines = filter(None, map(str.strip, values[kind].split("\n")))
        grants += [_build_directory_grant(kit, line, write=kind == "write") for line in lines]
    readable_directories = [
        *kit.paths.get_granted_directories(),
        *(grant.target for grant in grants if grant.kind in ("read", "write")),
    ]
    watched_directory = definition.watched_directory
    if watched_directory and not is_within_any(watched_directory, readable_directories):
        grants.append(_build_directory_grant(kit, watched_directory, write=False))
    return replace(definition, name=name, prompt=prompt, script=script, grants=tuple(dict.fromkeys(grants)))


def build_preview(kit: Kit, definition: ScheduleDefinition, dry_run_text: str = "") -> DetailsPreview:
    limits_text = f"{limits.get_max_daily_runs(definition)} runs and ${limits.MAX_DAILY_COST_USD:.2f} a day"
    return DetailsPreview(
        (
            ("When", describe_trigger(kit, definition)),
            ("At most", limits_text)
            if definition.has_trigger
            else ("Next runs", timing.format_next_runs(definition.when)),
            ("Allowed without asking", format_grants(definition)),
            ("As any chat may", _SCRIPT_PERMISSIONS_TEXT if definition.script else _PROMPT_PERMISSIONS_TEXT),
            ("Waits for you", "anything else, and always sending mail"),
            *([("Dry run", dry_run_text)] if dry_run_text else []),
            # Last, so that its lines cannot imitate the rows above.
            ("Script", definition.script) if definition.script else ("Prompt", definition.prompt),
        )
    )


def describe_trigger(kit: Kit, definition: ScheduleDefinition) -> str:
    if definition.on_mail:
        location = f" in the account {definition.account}" if definition.account else ""
        return escape_single_line(f"New mail{location} that matches {definition.on_mail}")
    if definition.watched_directory:
        return escape_single_line(f"A new file that matches {_format_glob(kit, definition)}")
    return timing.describe_time_spec(definition.when)


def format_grants(definition: ScheduleDefinition) -> str:
    return "; ".join(escape_single_line(grant.label) for grant in definition.grants) or "nothing extra"


def _format_glob(kit: Kit, definition: ScheduleDefinition) -> str:
    return os.path.join(kit.paths.show(definition.watched_directory), definition.file_pattern)


def _build_trigger_fields(kit: Kit, definition: ScheduleDefinition) -> list[FormField]:
    if definition.on_mail:
        return [
            FormField("on_mail", "New mail that matches", definition.on_mail, is_required=True),
            FormField("account", "Mail account (empty for all)", definition.account),
        ]
    if definition.watched_directory:
        return [FormField("on_file", "New files that match", _format_glob(kit, definition), is_required=True)]
    return [FormField("when", "When (cron, or YYYY-MM-DD HH:MM)", definition.when, is_required=True)]


def _parse_action(values: Mapping[str, str]) -> tuple[str, str]:
    """Return the prompt and the script, exactly one of which is not empty."""
    prompt, script = (values.get(name, "").strip() for name in ("prompt", "script"))
    if prompt and script:
        raise ToolError("Give the schedule a prompt or a script, not both.")
    if not 0 < len(prompt or script) <= MAX_PROMPT_CHARACTERS:
        raise ToolError(f"Give the schedule a prompt or a script of 1 to {MAX_PROMPT_CHARACTERS:,} characters.")
    try:
        ast.parse(script, "script")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ToolError(f"The script is not valid Python: {error}. Give its code, as for run_python.") from None
    return prompt, script


def _parse_trigger(kit: Kit, values: Mapping[str, str]) -> ScheduleDefinition:
    """Return a definition that has only the time or the trigger of `values`."""
    when, on_mail, on_file = (values.get(name, "").strip() for name in ("when", "on_mail", "on_file"))
    if sum(map(bool, (when, on_mail, on_file))) != 1:
        raise ToolError("Give exactly one of a time (when), a mail query (on_mail) and a file pattern (on_file).")
    if on_mail:
        account = values.get("account", "").strip()
        account_names = resolve_account_names(kit, account)
        accounts = kit.settings.current.get_section(MAIL_SECTION)
        parse_query(on_mail, [settings.address for settings in accounts.values()])
        return ScheduleDefinition(on_mail=on_mail, account=account_names[0] if account else "")
    if on_file:
        path = kit.paths.resolve(on_file)
        directory = find_existing_ancestor(path)
        if not os.path.isdir(directory):
            directory = os.path.dirname(directory)
        pattern = path[len(directory) :].lstrip(os.sep).replace(os.sep, "/") or "*"
        Glob.from_pattern(pattern, include_hidden=False)
        first_segment, separator, _ = pattern.partition("/")
        is_granted = is_within_any(directory, kit.paths.get_granted_directories())
        if separator and not (is_granted or is_glob_pattern(first_segment)):  # its parent would have to be granted
            missing_path = kit.paths.show(os.path.join(directory, first_segment))
            raise ToolError(f"The folder {missing_path} does not exist. Create it first, or name another one.")
        return ScheduleDefinition(watched_directory=directory, file_pattern=pattern)
    return ScheduleDefinition(when=timing.validate_time_spec(when))


def resolve_account_names(kit: Kit, requested_account: str) -> list[str]:
    """Return the account whose name or address is `requested_account`, or all accounts if it is empty."""
    accounts = kit.settings.current.get_section(MAIL_SECTION)
    if names := [name for name, account in accounts.items() if requested_account in ("", name, account.address)]:
        return names
    hint = f"The accounts are: {', '.join(accounts)}." if accounts else "The user can add one in Settings, under Mail."
    raise ToolError(f"There is no such mail account. {hint}")


def _build_directory_grant(kit: Kit, raw_path: str, write: bool) -> Grant:
    directory = kit.paths.resolve(raw_path, write=write)
    display_path = kit.paths.show(directory)
    if os.path.isfile(directory) or not (write or os.path.isdir(directory)):
        raise ToolError(f"{display_path} is not a folder. Name the folder that the schedule needs.")
    effect = kit.paths.writing(os.path.join(directory, "any")) if write else kit.paths.get_read_effect(directory)
    if not effect.offered_grant:
        raise ToolError(f"A schedule cannot be allowed to change all of {display_path}. Name a folder inside it.")
    return effect.offered_grant
