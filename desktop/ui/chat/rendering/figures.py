"""The cache of drawn formulas and diagrams. A figure is shown as its source until it is drawn, or if it is invalid."""

import hashlib
import html
import re
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

from desktop.application.figures import draw_figure
from desktop.common.threads import run_in_thread
from desktop.ui.widgets.theme import scale_pixels, theme

PIXEL_RATIO = 2
MAX_CACHE_BYTES = 100_000_000
_PLACEHOLDER_PATTERN = re.compile(r'<code class="figure-(\w+)">(.*?)</code>', re.S)
_images: dict[str, QImage] = {}  # by URL, oldest first; a null image records a failure


class Figure(NamedTuple):
    kind: str  # "inline", "display" or "diagram"
    source: str
    color: str
    scale: float

    @property
    def url(self) -> str:
        return f"figure:{hashlib.sha256(ascii(self).encode()).hexdigest()}"


def format_placeholder(kind: str, source: str) -> str:
    return f'<code class="figure-{kind}">{html.escape(source)}</code>'


def _parse_placeholder(match: re.Match[str]) -> Figure:
    return Figure(match[1], html.unescape(match[2]), theme.colors["text"], theme.scale)


def get_image(url: str, pixel_ratio: float) -> QImage | None:
    """Return the figure at `url`, scaled to the width in its fragment, because Qt would scale it without smoothing."""
    figure_url, _, width = url.partition("#")
    if (image := _images.get(figure_url)) is None or not width.isdigit():
        return None
    return image.scaledToWidth(round(int(width) * pixel_ratio), Qt.TransformationMode.SmoothTransformation)


def find_missing_figures(rendered_html: str) -> list[Figure]:
    figures = map(_parse_placeholder, _PLACEHOLDER_PATTERN.finditer(rendered_html))
    return [figure for figure in figures if figure.url not in _images]


def insert_figures(rendered_html: str, max_width: int) -> str:
    """Replace each placeholder whose figure is drawn with an image that is at most `max_width` pixels wide."""

    def format_image(match: re.Match[str]) -> str:
        figure = _parse_placeholder(match)
        if (image := _images.get(figure.url)) is None or image.isNull():
            return match[0]
        width = min(max_width, image.width() // PIXEL_RATIO)
        size = f'width="{width}" height="{width * image.height() // image.width()}"'
        return f'<img src="{figure.url}#{width}" alt="{match[2]}" {size} style="vertical-align: middle">'

    return _PLACEHOLDER_PATTERN.sub(format_image, rendered_html)


async def load_figure(figure: Figure) -> None:
    if figure.url not in _images:
        _images[figure.url] = await run_in_thread(_draw_image, figure)
        while sum(image.sizeInBytes() for image in _images.values()) > MAX_CACHE_BYTES:
            del _images[next(iter(_images))]


def _draw_image(figure: Figure) -> QImage:
    data = draw_figure(
        figure.kind,
        figure.source,
        font_pixels=scale_pixels(16 if figure.kind == "inline" else 18) * PIXEL_RATIO,
        color=figure.color,
        pixel_ratio=PIXEL_RATIO * figure.scale,
    )
    if figure.kind == "diagram" or not data:
        return QImage.fromData(data)
    renderer = QSvgRenderer(data)
    size = renderer.defaultSize()
    if not PIXEL_RATIO <= size.width() <= 4000 or size.height() > 4000:
        return QImage()
    image = QImage(size, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        renderer.render(painter)
    return image
