"""Stores a finished script's output and staged calls, so that its card survives a restart without a second run."""

import hashlib
import json
import shutil
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from desktop.agent.approval.policy import READ, WRITE, Effect, Grant
from desktop.agent.messages import JsonObject
from desktop.store.codec import DECODE_ERRORS
from desktop.store.preview_codecs import PREVIEW_CODECS
from desktop.tools.changes.steps import Copy, Move, Put, Step, Trash, deserialize_steps, serialize_steps
from desktop.tools.scripts.staged.change_set import DeferredCall, FileCall, StagedCall

MANIFEST_NAME = "manifest-1.json"  # the number is the format version; a script with another version runs again
MAX_AGE_SECONDS = 30 * 86_400


@dataclass(frozen=True)
class Manifest:
    output: str
    calls: Sequence[FileCall | tuple[str, JsonObject]]  # a deferred call is stored as its tool name and arguments


def get_staging_directory(data_directory: Path, chat_id: str, call_id: str) -> Path:
    return data_directory / "staging" / f"{_hash_id(chat_id)}-{_hash_id(call_id)}"


def remove_stale_directories(data_directory: Path, chat_id: str, pending_call_ids: Collection[str]) -> None:
    """Delete the staging directories of this chat's finished calls, and those of any chat after MAX_AGE_SECONDS."""
    pending_directories = {get_staging_directory(data_directory, chat_id, call_id) for call_id in pending_call_ids}
    for directory in set((data_directory / "staging").glob("*")) - pending_directories:
        if directory.name.startswith(_hash_id(chat_id)) or time.time() - directory.stat().st_mtime > MAX_AGE_SECONDS:
            shutil.rmtree(directory, ignore_errors=True)


def save_manifest(directory: Path, output: str, calls: Sequence[StagedCall]) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    (directory / MANIFEST_NAME).write_text(json.dumps({"output": output, "calls": list(map(_encode_call, calls))}))


def load_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, or None if it is missing or was not written completely."""
    try:
        body = json.loads((directory / MANIFEST_NAME).read_bytes())
        return Manifest(body["output"], list(map(_decode_call, body["calls"])))
    except (FileNotFoundError, *DECODE_ERRORS):
        return None


def _hash_id(identifier: str) -> str:
    return hashlib.sha256(identifier.encode()).hexdigest()[:24]


def _encode_call(call: StagedCall) -> JsonObject:
    if isinstance(call, DeferredCall):
        return {"tool": call.tool_name, "arguments": call.arguments}
    return {
        "title": call.title,
        "preview": PREVIEW_CODECS.encode_value(call.preview),
        "warning": call.warning,
        "effects": list(map(_encode_effect, call.effects)),
        "steps": list(map(_encode_step, call.steps)),
        "accessed": sorted(call.accessed_paths),
        "result": call.result_text,
    }


def _decode_call(body: JsonObject) -> FileCall | tuple[str, JsonObject]:
    if "tool" in body:
        return body["tool"], body["arguments"]
    return FileCall(
        title=body["title"],
        preview=PREVIEW_CODECS.decode_value(*body["preview"]),
        warning=body["warning"],
        effects=tuple(map(_decode_effect, body["effects"])),
        steps=tuple(map(_decode_step, body["steps"])),
        accessed_paths=frozenset(body["accessed"]),
        result_text=body["result"],
    )


def _encode_effect(effect: Effect) -> list[Any]:
    grant = effect.offered_grant
    return [effect.kind.name, effect.target, grant and [grant.kind, grant.target, grant.label], effect.always_ask]


def _decode_effect(record: Sequence[Any]) -> Effect:
    kind_name, target, grant, always_ask = record
    return Effect({READ.name: READ, WRITE.name: WRITE}[kind_name], target, grant and Grant(*grant), always_ask)


def _encode_step(step: Step) -> list[Any]:
    if isinstance(step, Put):
        return ["put", serialize_steps([step], []), step.source if isinstance(step.source, str) else ""]
    if isinstance(step, Trash):
        return ["trash", step.source, step.identity]
    return ["copy" if isinstance(step, Copy) else "move", step.source, step.target, step.identity]


def _decode_step(record: Sequence[Any]) -> Step:
    match record:
        case ["put", journal_records, source]:
            (put,), _ = deserialize_steps(journal_records)
            return Put(put.path, put.before, put.after, source, put.counterpart_path)
        case ["trash", source, identity]:
            return Trash(source, tuple(identity))
        case ["copy", source, target, identity]:
            return Copy(source, target, tuple(identity))
        case ["move", source, target, identity]:
            return Move(source, target, tuple(identity))
    raise ValueError(f"Unknown step record {record!r}")
