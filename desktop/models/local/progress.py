"""The state of a model download, which the transfer updates and the window displays."""

from pathlib import Path
from typing import Literal

DownloadStage = Literal["idle", "connecting", "receiving", "checking"]


class DownloadError(Exception):
    """The download failed. The message is user-facing and gives the cause and the remedy."""


def format_download_size(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.0f} MB"


class DownloadProgress:
    """The destination `path`, the expected `total_bytes`, and how much of the file has been received."""

    def __init__(self, path: Path, total_bytes: int) -> None:
        self.path = path
        self.total_bytes = total_bytes
        self.stage: DownloadStage = "idle"

    @property
    def received_bytes(self) -> int:
        return sum(partial_path.stat().st_size for partial_path in self.list_partial_files())

    def list_partial_files(self) -> list[Path]:
        return list(self.path.parent.glob(f"{self.path.name}.*.part"))
