"""Loads the thumbnails of a change list on demand."""

import asyncio
import re

from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QAbstractItemView

from desktop.application.files import FileService
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import get_icon_pixmap, scale_pixels

THUMBNAIL_PIXELS = 40
MAX_PENDING_THUMBNAILS = 40  # older requests are for rows that have scrolled out of view
_PHOTO_PATH_PATTERN = re.compile(r"([~/]|[A-Z]:\\).*\.(jpe?g|png|gif|webp|bmp|tiff?|avif|heic)", re.IGNORECASE)


def is_photo_path(text: str) -> bool:
    return bool(_PHOTO_PATH_PATTERN.fullmatch(text))


class ThumbnailLoader:
    """Loads one thumbnail at a time, most recently requested first, and repaints `view` after each."""

    def __init__(self, service: FileService, view: QAbstractItemView) -> None:
        self._service = service
        self._view = view
        self._pixmaps: dict[str, QPixmap] = {}
        self._pending_paths: list[str] = []
        self._task: asyncio.Task[None] | None = None

    def get_thumbnail(self, path: str) -> QPixmap:
        """Return the thumbnail of `path`, or a file icon if it has none or is not loaded yet."""
        if path not in self._pixmaps and path not in self._pending_paths and is_photo_path(path):
            self._pending_paths = [*self._pending_paths[-MAX_PENDING_THUMBNAILS:], path]
            if not self._task or self._task.done():
                self._task = spawn_task(self._load_thumbnails(), self._view)
        return self._pixmaps.get(path) or get_icon_pixmap("file", "border", THUMBNAIL_PIXELS)

    async def _load_thumbnails(self) -> None:
        while self._pending_paths:
            path = self._pending_paths.pop()
            pixmap = self._pixmaps[path] = QPixmap()
            if pixmap.loadFromData(await self._service.load_thumbnail(path)):
                pixmap.setDevicePixelRatio(pixmap.width() / scale_pixels(THUMBNAIL_PIXELS))
                self._view.viewport().update()
