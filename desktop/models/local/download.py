"""Starting, cancelling and resuming the download of the built-in model's file."""

import asyncio
import os
from pathlib import Path

from desktop.common.threads import pause_gc_for_import, run_in_thread
from desktop.models.local.progress import DownloadError, DownloadProgress
lazy from desktop.models.local.transfer import download_model

MODEL_LABEL = "Qwen3.5 4B"
MODEL_REPOSITORY = "unsloth/Qwen3.5-4B-GGUF"
MODEL_FILENAME = "Qwen3.5-4B-Q4_K_M.gguf"
ESTIMATED_SIZE_BYTES = 2_800_000_000  # shown until the hub reports the actual size


class ModelDownload(DownloadProgress):
    """The built-in model's download. The application owns it, so it continues when Settings is closed."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory / MODEL_FILENAME, ESTIMATED_SIZE_BYTES)
        self.error_message = ""
        self._task: asyncio.Task[None] | None = None

    @property
    def is_complete(self) -> bool:
        return self.path.is_file()

    @property
    def is_running(self) -> bool:
        return self.stage != "idle"

    def start_download(self) -> None:
        """Start the download, or resume a partial one."""
        if not self.is_running:
            self.stage = "connecting"
            self.error_message = ""
            self._task = asyncio.ensure_future(self._run_download())

    async def cancel_download(self) -> None:
        """Stop the download and keep the partial file."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self.stage = "idle"

    async def delete_files(self) -> None:
        await self.cancel_download()
        self.error_message = ""
        for path in (self.path, *self.list_partial_files()):
            await run_in_thread(path.unlink, missing_ok=True)

    async def _run_download(self) -> None:
        try:
            await run_in_thread(_import_transfer)
            hub_url = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
            await download_model(f"{hub_url.rstrip('/')}/{MODEL_REPOSITORY}/resolve/main/{MODEL_FILENAME}", self)
        except DownloadError as error:
            self.error_message = str(error)
        finally:
            self.stage = "idle"


def _import_transfer() -> None:
    with pause_gc_for_import():
        import desktop.models.local.transfer  # noqa: F401
