"""Expanding the `sources` argument to files and mails, and reading each as text and images."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from desktop.agent.messages import Attachment
from desktop.agent.tool import Context, ToolError, ToolOutput
from desktop.common.threads import call_async, run_in_thread
from desktop.tools.disk import filesystem
from desktop.tools.disk.globs import is_glob_pattern
from desktop.tools.disk.paths import Paths
from desktop.tools.documents.base.markup import RECOGNIZED_TEXT_NOTICE, SCANNED_PAGE_TEXT
from desktop.tools.documents.reader import read_document
from desktop.tools.files.bulk.selection import PathSelection
from desktop.tools.files.read import read_file_bytes

MAX_ITEMS = 20_000
MAX_ITEM_CHARACTERS = 400_000

_MAIL_ID_PATTERN = re.compile(r"\d+m\d+[a-z]{2}")
_CONTINUATION_PATTERN = re.compile(r"To read on, use offset=\d+\.[^\n]*\]\s*\Z")


@dataclass(frozen=True)
class Source:
    """A file, if `path` is set, or else the mail whose id is `label`."""

    label: str
    path: str = ""


@dataclass(frozen=True)
class ItemContent:
    text: str
    images: tuple[Attachment, ...] = ()

    @property
    def has_text(self) -> bool:
        """Whether `text` holds the content, stored or recognised, rather than only a description of `images`."""
        return not self.images or (RECOGNIZED_TEXT_NOTICE in self.text and SCANNED_PAGE_TEXT not in self.text)

    @property
    def digest(self) -> str:
        parts = [self.text, *(image.image_base64 for image in self.images)]
        return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()


def expand_sources(paths: Paths, context: Context, names: Sequence[str]) -> tuple[list[Source], list[str], list[str]]:
    """Return the sources that `names` denote, in order, the paths that need read access, and the skip notices."""
    selection = PathSelection(paths, context)
    sources: list[Source] = []
    for name in names:
        path = paths.resolve(name)
        if filesystem.is_directory(path):
            pattern = os.path.join(name, "**", "*")
        elif is_glob_pattern(name) and not filesystem.path_exists(path):
            pattern = name
        else:
            is_mail = "read_mail" in context.tools and _MAIL_ID_PATTERN.fullmatch(name)
            sources.append(Source(name, "" if is_mail and not filesystem.path_exists(path) else path))
            continue
        matches = sorted(item.path for item in selection.find_items(pattern, write=False) if not item.is_directory)
        sources += [Source(paths.show(match), paths.resolve(match)) for match in matches] or [Source(name, path)]
    if "read_file" not in context.tools and any(source.path for source in sources):
        raise ToolError("Reading files is switched off in the settings (`tools_off`), so nothing was extracted.")
    if len(sources) > MAX_ITEMS:
        raise ToolError(f"That is {len(sources):,} items, over the limit of {MAX_ITEMS:,} a call. Split the job up.")
    read_paths = [*selection.searched_directories, *(source.path for source in sources if source.path)]
    return sources, read_paths, selection.walker.format_skip_notices()


async def read_source(paths: Paths, context: Context, source: Source) -> ItemContent:
    """Return the whole content of `source`. Raise ToolError rather than return a part of it."""
    if source.path:
        output = await run_in_thread(_read_file, paths, context, source.path)
    else:
        mail_context = replace(context, is_script=True, max_result_characters=MAX_ITEM_CHARACTERS)
        plan = await context.tools["read_mail"].prepare(mail_context, {"id": source.label})
        output = await call_async(plan.run, mail_context)
    if len(output.text) > MAX_ITEM_CHARACTERS or _CONTINUATION_PATTERN.search(output.text[-1000:]):
        raise ToolError("It is too long for one request. Split it up, or use read_file on the part that matters.")
    return ItemContent(output.text, output.images)


def _read_file(paths: Paths, context: Context, path: str) -> ToolOutput:
    if is_glob_pattern(path) and not filesystem.path_exists(path):
        raise ToolError("No file matches this pattern. Use list_files to find the files.")
    data = read_file_bytes(paths, path)
    return read_document(data, os.path.basename(path), max_characters=MAX_ITEM_CHARACTERS, stop_event=context.stopped)
