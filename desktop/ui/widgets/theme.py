"""Colours, fonts, sizes and icons. They follow the system settings and can change at run time."""

import re
import sys
import tomllib
from functools import cache, lru_cache
from string import Template
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QFontInfo, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QApplication

from desktop import get_resource_path

SANS_FONT_FAMILY = "Inter"
MONO_FONT_FAMILY = "DejaVu Sans Mono"
# The system font size with default settings.
_DEFAULT_FONT_PIXELS = {"darwin": 13, "win32": 12}.get(sys.platform, 14.7)

_Role = QPalette.ColorRole
_PALETTE_ROLES = {
    "canvas": [_Role.Window],
    "card": [_Role.Base, _Role.Button, _Role.ToolTipBase],
    "hover": [_Role.AlternateBase],
    "text": [_Role.WindowText, _Role.Text, _Role.ButtonText, _Role.ToolTipText, _Role.HighlightedText],
    "muted": [_Role.PlaceholderText],
    "highlight": [_Role.Highlight],
    "accent": [_Role.Link, _Role.Accent],
}


@cache
def _load_toml_resource(name: str) -> dict[str, Any]:
    return tomllib.loads(get_resource_path(name).read_text("utf-8"))


class Theme(QObject):
    """The current colour scheme and scale factor. `changed` is emitted when either changes."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.preference = "system"
        self.zoom = 1.0
        self.name = ""
        self.scale = 1.0
        self.colors: dict[str, str] = {}
        self._system_scale = 0.0

    def apply_theme(self, preference: str | None = None, zoom: float | None = None) -> None:
        """Apply `preference` ("system", "light" or "dark") and `zoom`. None keeps the current value."""
        app = QApplication.instance()
        assert isinstance(app, QApplication)
        if not self._system_scale:
            self._system_scale = max(1.0, QFontInfo(app.font()).pixelSize() / _DEFAULT_FONT_PIXELS)
            for font_path in get_resource_path("fonts").glob("*.?tf"):
                QFontDatabase.addApplicationFont(str(font_path))
            app.setStyle("Fusion")
            app.styleHints().colorSchemeChanged.connect(lambda _: self.apply_theme())
        self.preference = preference or self.preference
        self.zoom = zoom or self.zoom
        system_scheme = "dark" if app.styleHints().colorScheme() == Qt.ColorScheme.Dark else "light"
        name = system_scheme if self.preference == "system" else self.preference
        scale = self._system_scale * self.zoom
        if name == self.name and scale == self.scale:
            return
        self.name = name
        self.scale = scale
        self.colors = _load_toml_resource("themes.toml")[self.name]
        palette = QPalette(get_color("card"), get_color("canvas"))
        for color_token, roles in _PALETTE_ROLES.items():
            for role in roles:
                palette.setColor(role, get_color(color_token))
        app.setPalette(palette)
        app.setFont(create_font(13))
        mark_paths = {
            mark: get_resource_path(f"marks/{mark}-{self.name}.svg").as_posix() for mark in ("tick", "chevron")
        }
        style_sheet = re.sub(
            r"(\d+)pt",
            lambda match: f"{scale_pixels(int(match[1]))}px",
            get_resource_path("style.qss").read_text("utf-8"),
        )
        app.setStyleSheet(Template(style_sheet.partition("*/")[2]).substitute(self.colors | mark_paths))
        self.changed.emit()


theme = Theme()


def scale_pixels(size: float) -> int:
    """Return `size`, in design pixels, scaled by the system text size and the zoom factor."""
    return round(size * theme.scale)


def get_color(color_token: str) -> QColor:
    return QColor(theme.colors[color_token])


def create_font(size: int, weight: int = 400, monospace: bool = False) -> QFont:
    font = QFont(MONO_FONT_FAMILY if monospace else SANS_FONT_FAMILY)
    font.setPixelSize(scale_pixels(size))
    font.setWeight(QFont.Weight(weight))
    return font


def get_icon_pixmap(name: str, color_token: str = "muted", size: int = 16) -> QPixmap:
    """Return the icon `name` from icons.toml in the theme colour `color_token`."""
    pixel_ratio = max(screen.devicePixelRatio() for screen in QApplication.screens())
    return _render_icon(name, theme.colors[color_token], scale_pixels(size), pixel_ratio)


@lru_cache(maxsize=256)
def _render_icon(name: str, stroke_color: str, size: int, pixel_ratio: float) -> QPixmap:
    style = f'fill="none" stroke="{stroke_color}" stroke-width="1.25" stroke-linecap="round" stroke-linejoin="round"'
    svg = f'<svg viewBox="0 0 16 16"><path d="{_load_toml_resource("icons.toml")[name]}" {style}/></svg>'
    pixmap = QPixmap(round(size * pixel_ratio), round(size * pixel_ratio))
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        QSvgRenderer(svg.encode()).render(painter)
    pixmap.setDevicePixelRatio(pixel_ratio)
    return pixmap
