"""The card that downloads, selects and deletes the built-in model."""

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar

from desktop.agent.model_info import ModelRef
from desktop.application.provider_setup import find_unused_name
from desktop.models.local.download import MODEL_LABEL
from desktop.models.local.progress import format_download_size
from desktop.ui.pages.base import Page
from desktop.ui.widgets.controls import Button, Frame, Icon, Label, create_column, create_row, show_menu
from desktop.ui.widgets.tasks import spawn_task


class BuiltInModelCard(Frame):
    """Shows the download's progress, and selects the model on completion if no default model is set."""

    def __init__(self, page: Page, title: str = MODEL_LABEL) -> None:
        super().__init__("card")
        self.page = page
        self.download = page.assistant.models.local_model.download
        self.detail_label = Label(role="meta", wrap=True)
        self.error_label = Label(role="error", wrap=True)
        self.progress_bar = QProgressBar(textVisible=False)
        self.progress_bar.setAccessibleName("Download progress")
        self.download_button = Button("Download", self._start_download, icon="download")
        self.cancel_button = Button("Cancel the download", self.download.cancel_download, text="Cancel")
        self.use_button = Button("Use the built-in model", self._use_model, "primary", text="Use")
        self.in_use_label = Label("In use", "pill-good")
        self.delete_button = Button("Delete the built-in model", self._confirm_delete, role="icon", icon="trash")
        text_column = create_column(Label(title, "strong", wrap=True), self.detail_label, spacing=2)
        header_row = create_row(
            Icon("chip"),
            text_column,
            self.in_use_label,
            self.download_button,
            self.cancel_button,
            self.use_button,
            self.delete_button,
            spacing=10,
        )
        header_row.setStretch(1, 1)
        self.setLayout(
            create_column(header_row, self.progress_bar, self.error_label, spacing=10, margins=(14, 12, 12, 12))
        )
        self._timer = QTimer(self, interval=200)
        self._timer.timeout.connect(self._poll_download)
        self._update_display()

    def _update_display(self) -> None:
        download = self.download
        received_bytes = download.received_bytes
        is_complete = download.is_complete
        is_running = download.is_running
        progress_text = f"{format_download_size(received_bytes)} of {format_download_size(download.total_bytes)}"
        if is_running:
            text = {"connecting": "Connecting…", "checking": "Checking the file…"}.get(download.stage, progress_text)
        elif is_complete:
            text = "Ready. It runs on this computer, and nothing leaves it."
        elif received_bytes:
            text = f"Paused at {progress_text}."
        else:
            text = (
                f"No account, and nothing leaves this computer. "
                f"One download of about {format_download_size(download.total_bytes)}."
            )
        self.detail_label.setText(text)
        self.error_label.show_message(download.error_message)
        self.progress_bar.setValue(int(100 * min(1, received_bytes / max(1, download.total_bytes))))
        self.download_button.set_label("Resume" if received_bytes else "Download")
        is_in_use = is_complete and ModelRef.parse(self.page.settings.model).provider == self._get_provider_name()
        for widget, is_visible in (
            (self.progress_bar, is_running or received_bytes),
            (self.download_button, not is_running and not is_complete),
            (self.cancel_button, is_running),
            (self.use_button, is_complete and not is_in_use),
            (self.in_use_label, is_in_use),
            (self.delete_button, not is_running and (is_complete or received_bytes)),
        ):
            widget.setVisible(bool(is_visible))
        if is_running:
            self._timer.start()
        else:
            self._timer.stop()

    def _poll_download(self) -> None:
        self._update_display()
        if self.download.is_complete and not self.page.settings.model:
            spawn_task(self._use_model(), self)

    def _get_provider_name(self) -> str:
        """Return the name of the provider that runs the built-in model, or an unused name if there is none."""
        providers = self.page.settings.providers
        built_in_names = (
            name for name, provider in providers.items() if provider.kind == "local" and not provider.path
        )
        return next(built_in_names, find_unused_name(self.page.settings, "built-in"))

    def _start_download(self) -> None:
        self.download.start_download()
        self._update_display()

    async def _use_model(self) -> None:
        name = self._get_provider_name()
        model = self.download.path.stem
        table_path = "providers", name
        if await self.page.save_settings(
            {("model",): f"{name}/{model}", (*table_path, "kind"): "local", (*table_path, "models"): [model]}
        ):
            spawn_task(self.page.load_content(), self.page)  # owned by the page, because it destroys this card

    def _confirm_delete(self) -> None:
        show_menu(
            self.delete_button, [("Delete it from this computer", lambda: spawn_task(self._delete_model(), self))]
        )

    async def _delete_model(self) -> None:
        try:
            await self.page.assistant.models.local_model.delete_model()
        except OSError as error:
            self.download.error_message = f"It could not be deleted: {error.strerror}."
        self.page.assistant.models.invalidate_clients()
        self._update_display()
