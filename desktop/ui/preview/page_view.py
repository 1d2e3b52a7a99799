"""A read-only rich text view that looks like a sheet of paper."""

from typing import Any

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QTextBrowser

from desktop.ui.widgets.controls import remove_frame_and_background
from desktop.ui.widgets.theme import create_font, scale_pixels, theme


class PageView(QTextBrowser):
    """Shows `html`, in which the caller has escaped all untrusted text. It never loads a resource."""

    def __init__(self, name: str, html: str) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName(name)
        remove_frame_and_background(self)
        self.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextSelectableByMouse | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        self.setFont(create_font(14))
        self.document().setDocumentMargin(scale_pixels(24))
        self._html = html
        self._render_html()
        theme.changed.connect(self._render_html)

    def _render_html(self) -> None:
        colors = theme.colors
        self.document().setDefaultStyleSheet(f"""
            p, li {{ line-height: 130%; }} p {{ margin-top: 0; margin-bottom: {scale_pixels(10)}px; }}
            table {{ border-collapse: collapse; margin-bottom: {scale_pixels(10)}px; }}
            td, th {{ border: 1px solid {colors["border"]}; padding: 4px 8px; }}
            .heading {{ font-size: {scale_pixels(18)}px; font-weight: 600; }}
            .muted {{ color: {colors["muted"]}; }}
            .added {{ color: {colors["added"]}; background-color: {colors["added_line"]}; text-decoration: underline; }}
            .removed {{ color: {colors["removed"]}; background-color: {colors["removed_line"]};
                text-decoration: line-through; }}
        """)
        self.setHtml(self._html)

    def loadResource(self, resource_type: int, name: QUrl | str) -> Any:
        return QImage(1, 1, QImage.Format.Format_Alpha8)  # Returning None would make Qt load the URL itself.
