"""Converting files and pasted text to message attachments.

These functions do blocking I/O. Their ToolError messages are shown to the user.
"""

import codecs
import os
from dataclasses import replace
from pathlib import Path

from desktop.agent.messages import Attachment, replace_lone_surrogates
from desktop.agent.tool import ToolError
from desktop.common.formatting import format_size
from desktop.tools.disk.paths import Paths
from desktop.tools.disk.text_encoding import normalize_line_endings
from desktop.tools.documents.reader import check_size, read_document
from desktop.tools.files.read import read_file_bytes

MAX_ATTACHMENT_CHARACTERS = 200_000
PASTE_NAME = "Pasted text.txt"


def attach_file(paths: Paths, path: str) -> tuple[Attachment, ...]:
    """Read the file at `path` and return its attachments. A relative `path` starts in the working directory."""
    resolved_path = paths.resolve(str(Path(path).expanduser().absolute()))
    if not os.path.isfile(resolved_path):
        explanation = "is not a file" if os.path.exists(resolved_path) else "does not exist"
        raise ToolError(f"{paths.show(resolved_path)} {explanation}. Check the name.")
    try:
        data = read_file_bytes(paths, resolved_path)
    except OSError as error:
        raise ToolError(f"{paths.show(resolved_path)} cannot be read: {error.strerror}.") from None
    return attach_bytes(os.path.basename(path), data, paths.show(resolved_path))


def attach_pasted_text(data: memoryview) -> tuple[Attachment, bool]:
    """Return UTF-8 `data` as an attachment, and whether it was truncated. Only the part that fits is decoded."""
    check_size(len(data), "The pasted text")
    max_bytes = 4 * (MAX_ATTACHMENT_CHARACTERS + 1)
    text = normalize_line_endings(codecs.decode(data[:max_bytes], "utf-8", "replace"))
    is_truncated = len(text) > MAX_ATTACHMENT_CHARACTERS
    if is_truncated:
        notice = (
            f"[Cut at {MAX_ATTACHMENT_CHARACTERS:,} characters. The paste was {format_size(len(data))}; "
            f"the rest is not kept.]"
        )
        text = f"{text[:MAX_ATTACHMENT_CHARACTERS]}\n{notice}"
    return replace_lone_surrogates(Attachment(PASTE_NAME, text=text)), is_truncated


def attach_bytes(name: str, data: bytes, path: str = "") -> tuple[Attachment, ...]:
    """Convert a document to text, a picture to an image, and a scan's first pages to one image each."""
    # The text is stored with the chat, and must not remain in the OCR cache after the chat is deleted.
    document = read_document(data, name, max_characters=MAX_ATTACHMENT_CHARACTERS, uses_ocr_cache=False)
    text = document.text
    if len(text) > MAX_ATTACHMENT_CHARACTERS:  # read_document does not split a single long line
        text = f"{text[:MAX_ATTACHMENT_CHARACTERS]}\n[Cut at {MAX_ATTACHMENT_CHARACTERS:,} characters.]"
    if path:
        text += f"\n[This file is {path}]"
    first_attachment, *other_attachments = document.images or [Attachment(name)]
    return replace_lone_surrogates(replace(first_attachment, text=text)), *map(
        replace_lone_surrogates, other_attachments
    )
