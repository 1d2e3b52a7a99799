"""Planning for the `save_attachments` tool."""

import os
import re
from collections.abc import Sequence
from io import BytesIO

from desktop.agent.approval.policy import WRITE
from desktop.agent.approval.previews import ChangeListPreview, ChangeRow
from desktop.agent.tool import Context, Plan, ToolCancelledError, ToolError, ToolOutput
from desktop.common.formatting import format_count, format_size
from desktop.tools.changes.steps import Put
from desktop.tools.disk.filesystem import State, is_directory, path_exists
from desktop.tools.documents.base.extension_check import declares_other_format, get_extension, matches_extension
from desktop.tools.documents.email.parts import MimePart, add_number_suffix
from desktop.tools.mail.mailbox.message_ids import MailboxRef, MailIdRegistry
from desktop.tools.mail.mailbox.read import load_messages
from desktop.tools.toolbox import Kit

MAX_TOTAL_BYTES = 1_000_000_000  # per call, because the attachments are held in memory until approval
_EXTENSION_PATTERN = re.compile(r"\.\d*[A-Za-z]\w*\Z")  # does not match "2026.01" or "Dr. Lee"


def plan_attachment_saves(
    kit: Kit, id_registry: MailIdRegistry, context: Context, saves: Sequence[tuple[str, str, str]]
) -> Plan:
    """Download the attachments and plan their writes. Each of `saves` is (mail id, attachment name, destination)."""
    if not saves:
        raise ToolError("saves is empty. Give at least one {id, name, to}.")
    taken_paths = {
        effect.target.casefold() for plan in context.pending_plans for effect in plan.effects if effect.kind == WRITE
    }
    steps = []
    rows = []
    for (_, _, destination), (part, subject) in zip(
        saves, _download_attachments(id_registry, context, saves), strict=True
    ):
        path = _find_unused_path(kit, context, destination, name=part.name, taken_paths=taken_paths)
        if declares_other_format(part.name, path) and not matches_extension(BytesIO(part.data), path):
            reason = f"{part.name} is not in {get_extension(path)} format, and a new name does not convert it."
            raise ToolError(f"{reason} Keep its extension.")
        steps.append(Put.file(path, State(), part.data))
        rows.append(ChangeRow(part.name, kit.paths.show(path), f"{format_size(len(part.data))}, from “{subject}”"))
    title = f"Save {format_count(len(steps), 'attachment')}"

    def run(context: Context) -> ToolOutput:
        selected_indexes = [index for index in range(len(steps)) if index not in context.skipped_rows]
        count_text = format_count(len(selected_indexes), "attachment")
        kit.files.apply(context, f"Save {count_text}", [steps[index] for index in selected_indexes])
        return ToolOutput(
            "\n".join([f"Saved {count_text}:", *(rows[index].destination for index in selected_indexes)]), count_text
        )

    size_text = format_size(sum(len(step.source) for step in steps))
    effects = tuple(kit.paths.writing(step.path, step.source[:2]) for step in steps if isinstance(step.source, bytes))
    preview = ChangeListPreview(f"{format_count(len(steps), 'new file')}, {size_text}", tuple(rows))
    return Plan(title, preview, run, effects=effects, check=lambda: kit.files.check(steps))


def _download_attachments(
    id_registry: MailIdRegistry, context: Context, saves: Sequence[tuple[str, str, str]]
) -> list[tuple[MimePart, str]]:
    """Return the MIME part and the message subject for each of `saves`, in order."""
    indexes_by_message: dict[tuple[MailboxRef, int], list[int]] = {}
    for index, (mail_id, _, _) in enumerate(saves):
        indexes_by_message.setdefault(id_registry.resolve_id(mail_id), []).append(index)
    parts: dict[int, tuple[MimePart, str]] = {}
    total_bytes = 0
    for mailbox, uids in id_registry.resolve_ids(mail_id for mail_id, _, _ in saves).items():
        for loaded in load_messages(id_registry.get_account(mailbox), mailbox, uids):
            if context.stopped.is_set():
                raise ToolCancelledError("Stopped. Nothing was saved.")
            context.progress(f"Fetching attachments: {len(parts)} of {len(saves)}")
            for index in indexes_by_message[mailbox, loaded.fingerprint.uid]:
                try:
                    part = loaded.parsed.get_attachment(saves[index][1])
                except ToolError as error:
                    raise ToolError(f"{loaded.mail_id}: {error}") from None
                parts[index] = (part, loaded.fingerprint.subject)
                total_bytes += len(part.data)
            if total_bytes > MAX_TOTAL_BYTES:
                raise ToolError(
                    f"That is over the limit of {format_size(MAX_TOTAL_BYTES)} at once. Save fewer at a time."
                )
    return [parts[index] for index in range(len(saves))]


def _find_unused_path(kit: Kit, context: Context, destination: str, name: str, taken_paths: set[str]) -> str:
    """Return a path for `destination` that does not exist and is not in `taken_paths`, and add it to that set."""
    target = kit.paths.resolve(destination, write=True, follow_symlinks=False)
    has_no_extension = _EXTENSION_PATTERN.search(name) and not _EXTENSION_PATTERN.search(target)
    if destination.endswith(("/", os.sep)) or is_directory(target) or (has_no_extension and not path_exists(target)):
        directory = kit.paths.resolve(destination, write=True)
    else:
        directory, name = os.path.split(target)
    if path_exists(directory) and not is_directory(directory):
        raise ToolError(f"{kit.paths.show(directory)} is a file, not a folder. Choose another place.")
    path = os.path.join(directory, name)
    number = 1
    while path_exists(path) or path.casefold() in taken_paths:
        number += 1
        path = os.path.join(directory, add_number_suffix(name, number))
    taken_paths.add(path.casefold())
    return kit.paths.resolve(path, context, write=True, follow_symlinks=False)
