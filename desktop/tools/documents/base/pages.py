"""The pages of a PDF or image file, or the pictures inside a document, before text recognition."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from desktop.agent.messages import Attachment

if TYPE_CHECKING:
    from PIL import Image

MAX_IMAGES_PER_READ = 5


@dataclass(frozen=True)
class Page:
    index: int
    heading: str  # such as "[Page 2]"
    text: str = ""  # the text that the file itself stores
    is_scanned: bool = True
    has_image: bool = True  # False if the page cannot be rendered


@dataclass(frozen=True)
class PageList:
    """Consecutive `pages` of a file that has `total_count` of them."""

    pages: list[Page]
    total_count: int
    summary: str = ""  # replaces the page count in the result's summary


@dataclass(frozen=True, kw_only=True)
class PageSource:
    """The functions that read one paged format in the worker process.

    Attributes:
        unit: What `offset` and `limit` count.
        no_text_notice: The text of a scanned page on which nothing was recognised.
        list_pages: Takes (data, name, offset, limit, max_characters).
        render_attachment: Takes (data, name, page index), and returns the page for a model to see.
        render_grayscale: Takes (data, name, page index), and returns the page for recognition.
    """

    unit: str
    no_text_notice: str = ""
    list_pages: Callable[[bytes, str, int, int, int], PageList]
    render_attachment: Callable[[bytes, str, int], Attachment]
    render_grayscale: Callable[[bytes, str, int], Image.Image]
