"""Reads the pictures inside a Word, PowerPoint, Excel or OpenDocument file."""

import io
import posixpath
import re
import zipfile

from PIL import Image

from desktop.agent.messages import Attachment
from desktop.agent.tool import ToolError
from desktop.tools.documents.base.pages import MAX_IMAGES_PER_READ, Page, PageList
from desktop.tools.documents.base.pagination import get_requested_range
from desktop.tools.documents.images import reader as images_reader
from desktop.tools.documents.office import open_package

_PICTURE_PART_PATTERN = re.compile(r"(?:(?:word/|ppt/|xl/)?media|Pictures)/[^/]+")
_MAX_PICTURE_BYTES = 100_000_000


def list_pages(data: bytes, name: str, offset: int, limit: int, max_characters: int) -> PageList:
    open_package(data, name)  # enforces the limits on size and part count
    if not (part_names := _list_picture_parts(data)):
        raise ToolError(f"{name} has no embedded pictures. Read it without pictures=true.")
    pages = []
    for index in get_requested_range(len(part_names), offset, limit, "picture")[:MAX_IMAGES_PER_READ]:
        heading = f"[Picture {index + 1}: {posixpath.basename(part_names[index])}]"
        try:
            images_reader.open_image(_read_picture(data, index)).load()
            pages.append(Page(index, heading))
        except ValueError, OSError:
            notice = "[Not shown: it is damaged, too large, or in a format such as EMF, SVG or video.]"
            pages.append(Page(index, heading, notice, is_scanned=False, has_image=False))
    return PageList(pages, len(part_names))


def render_attachment(data: bytes, name: str, index: int) -> Attachment:
    return images_reader.render_attachment(_read_picture(data, index), f"{name}, picture {index + 1}", 0)


def render_grayscale(data: bytes, name: str, index: int) -> Image.Image:
    return images_reader.render_grayscale(_read_picture(data, index), name, 0)


def _list_picture_parts(data: bytes) -> list[str]:
    """Sort by length first, so that image2 precedes image10."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        part_names = filter(_PICTURE_PART_PATTERN.fullmatch, archive.namelist())
        return sorted(part_names, key=lambda part_name: (len(posixpath.splitext(part_name)[0]), part_name))


def _read_picture(data: bytes, index: int) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entry = archive.getinfo(_list_picture_parts(data)[index])
        if entry.file_size > _MAX_PICTURE_BYTES:
            raise ValueError(f"{entry.filename} is over {_MAX_PICTURE_BYTES} bytes")
        return archive.read(entry)
