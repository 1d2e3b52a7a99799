"""The composer: the message editor, attachment chips, the model button, and the Send and Stop buttons."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial

from PySide6.QtCore import QBuffer, QByteArray, QEvent, QMimeData, QObject, Qt, Signal
from PySide6.QtGui import QEnterEvent, QImage

from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.messages import Attachment, UserMessage
from desktop.agent.model_info import ModelRef
from desktop.application.assistant import Assistant
from desktop.common.threads import run_in_thread
from desktop.ui.chat.composer.context_meter import ContextMeter
from desktop.ui.chat.composer.editor import MessageEditor
from desktop.ui.preview.chips import Spinner, create_attachment_chip
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Frame,
    Label,
    clear_layout,
    create_column,
    create_row,
    populate_layout,
    refresh_style,
)
from desktop.ui.widgets.tasks import spawn_task
from desktop.ui.widgets.theme import scale_pixels
lazy from desktop.tools.files import attachments as attachment_reader

MAX_ATTACHMENTS = 20
CHIPS_PER_ROW = 3


class Composer(Frame):
    """Holds the message that is being written. `submitted` is emitted when the user sends it."""

    submitted = Signal()
    changed = Signal()

    def __init__(self, assistant: Assistant) -> None:
        super().__init__("composer")
        self.assistant = assistant
        self.attachments: list[Attachment] = []
        self._pending_attachments: set[object] = set()  # One token for each attachment that is still loading.
        self._last_attachment_task: asyncio.Task[None] | None = None
        self._is_running = False
        self.editor = MessageEditor()
        self.attach_button = Button("Attach", role="icon", icon="plus")
        self.resources_button = Button("Attach from a connection", role="icon", icon="plug")
        self.model_button = Button("Model", role="flat", icon="chevron-down")
        self.model_button.setLayoutDirection(Qt.LayoutDirection.RightToLeft)
        self.model_button.setMinimumWidth(scale_pixels(40))
        self.options_button = Button("Thinking and web search", role="icon", icon="sliders")
        self.meter = ContextMeter(assistant)
        self.send_button = Button("Send", self._submit_message, "send", icon="up")
        self.stop_button = Button("Stop", role="send", icon="stop")
        self.error_label = Label(role="error", wrap=True)
        self._chips_layout = create_column(spacing=4)
        input_layout = create_column(self.error_label, self._chips_layout, self.editor, spacing=6, margins=(6, 0, 4, 0))
        toolbar_layout = create_row(
            self.attach_button,
            self.resources_button,
            self.model_button,
            self.options_button,
            STRETCH,
            self.meter,
            self.stop_button,
            self.send_button,
            spacing=6,
        )
        self.setLayout(create_column(input_layout, toolbar_layout, spacing=10, margins=(8, 14, 10, 9)))
        self.error_label.hide()
        self.editor.installEventFilter(self)
        self.editor.enter_pressed.connect(self._submit_message)
        self.editor.data_dropped.connect(self.attach_data)
        self.editor.long_text_pasted.connect(
            lambda data: self.attach_from_loader(partial(self._read_pasted_text, data))
        )
        self.editor.textChanged.connect(self._update_buttons)
        self.editor.textChanged.connect(self.changed)
        self.resources_button.hide()
        self._update_buttons()

    @property
    def message(self) -> UserMessage:
        return UserMessage(self.editor.toPlainText().strip(), tuple(self.attachments))

    def show_message(self, message: UserMessage) -> None:
        """Replace the composer's content with `message`, and discard attachments that are still loading."""
        self.editor.setPlainText(message.text)
        self.editor.moveCursor(self.editor.textCursor().MoveOperation.End)
        self.attachments = list(message.attachments)
        self._pending_attachments = set()
        self._last_attachment_task = None
        self.error_label.hide()
        self._show_chips()

    def show_state(self, model: str, is_running: bool, placeholder: str) -> None:
        self.editor.setPlaceholderText(placeholder)
        self.editor.viewport().update()  # Qt does not repaint when only the placeholder text changes.
        self._is_running = is_running
        display_name = ModelRef.parse(model).model_id.rpartition("/")[2] or "Choose a model"
        self.model_button.set_label("Model", display_name if len(display_name) < 32 else display_name[:30] + "…")
        self.model_button.setAccessibleDescription(model)
        self._update_buttons()
        self._update_resources_button()

    def _update_resources_button(self) -> None:
        """Show the button if any toolbox offers attachments.

        Servers connect in the background, so this also runs on every hover and focus change.
        """
        shortcut_kinds = (shortcut.kind for toolbox in self.assistant.toolboxes for shortcut in toolbox.get_shortcuts())
        self.resources_button.setVisible("attachment" in shortcut_kinds)

    def enterEvent(self, event: QEnterEvent) -> None:
        self._update_resources_button()

    def add_message(self, message: UserMessage) -> None:
        """Insert the text of `message` at the cursor, and append its attachments."""
        self.attachments += message.attachments
        self.editor.insertPlainText(message.text)
        self._show_chips()

    def attach_paths(self, paths: list[str]) -> None:
        for path in paths:
            self.attach_from_loader(partial(self._load_file, path))

    def attach_data(self, data: QMimeData) -> None:
        if paths := [url.toLocalFile() for url in data.urls() if url.isLocalFile()]:
            self.attach_paths(paths)
        else:
            self.attach_from_loader(partial(self._load_image, QImage(data.imageData())))

    def attach_from_loader(self, load_message: Callable[[], Awaitable[UserMessage]]) -> None:
        """Await `load_message` in a task, and add the text and attachments of its result to the composer."""

        async def load_and_add(previous_task: asyncio.Task[None] | None) -> None:
            try:
                if previous_task:  # Attachments are added in the order in which they were requested.
                    await asyncio.wait([previous_task])
                loaded_message = await load_message()
                if (
                    pending_token in self._pending_attachments
                ):  # Otherwise the composer's content was replaced during loading.
                    if len(self.attachments) + len(loaded_message.attachments) > MAX_ATTACHMENTS:
                        self.error_label.show_message(
                            f"A message takes {MAX_ATTACHMENTS} files. For more, name their folder."
                        )
                        return
                    self.add_message(loaded_message)
            except Exception as error:
                self.error_label.show_message(format_exception(error))
            finally:
                self._pending_attachments.discard(pending_token)
                self._show_chips()

        pending_token = object()
        self._pending_attachments.add(pending_token)
        self.error_label.hide()
        self._show_chips()
        self._last_attachment_task = spawn_task(load_and_add(self._last_attachment_task))

    async def _load_file(self, path: str) -> UserMessage:
        # A directory is inserted as its path, which the model can list after approval.
        if await run_in_thread(os.path.isdir, path):
            return UserMessage(f"{(await self.assistant.load_tool_services()).paths.show(path)} ")
        return UserMessage("", await self.assistant.load_attachments(path))

    async def _load_image(self, image: QImage) -> UserMessage:
        def encode_png() -> bytes:
            buffer = QBuffer()
            image.save(buffer, "PNG")  # type: ignore[call-overload]
            return bytes(buffer.data().data())

        return UserMessage(
            "", await self.assistant.load_attachments("Pasted image.png", await run_in_thread(encode_png))
        )

    async def _read_pasted_text(self, data: QByteArray) -> UserMessage:
        view = memoryview(data)  # type: ignore[arg-type]  # PySide's stubs omit the buffer protocol
        # The lambda resolves the lazy import on the worker thread.
        attachment, is_truncated = await run_in_thread(lambda: attachment_reader.attach_pasted_text(view))
        if is_truncated:
            self.error_label.show_message(
                f"Only the first {attachment_reader.MAX_ATTACHMENT_CHARACTERS:,} characters of the paste are attached. "
                "For all of it, save it as a file and name the file in your message."
            )
        return UserMessage("", (attachment,))

    def _remove_attachment(self, index: int) -> None:
        del self.attachments[index]
        self._show_chips()

    def _show_chips(self) -> None:
        clear_layout(self._chips_layout)
        chips = [
            create_attachment_chip(attachment, partial(self._remove_attachment, index))
            for index, attachment in enumerate(self.attachments)
        ]
        if self._pending_attachments:
            chips.append(Frame("chip", create_row(Spinner(), Label("Reading…", "muted"), margins=(8, 6, 10, 6))))
        row_starts = range(0, len(chips), CHIPS_PER_ROW)
        populate_layout(
            self._chips_layout,
            [create_row(*chips[start : start + CHIPS_PER_ROW], STRETCH, spacing=4) for start in row_starts],
        )
        self.changed.emit()
        self._update_buttons()

    def _update_buttons(self) -> None:
        has_content = not self.editor.document().isEmpty() or bool(self.attachments)
        self.send_button.setEnabled(has_content and not self._pending_attachments)
        self.send_button.setVisible(has_content or not self._is_running)
        self.stop_button.setVisible(self._is_running)

    def _submit_message(self) -> None:
        if self.send_button.isEnabled() and (self.message.text or self.attachments):
            self.submitted.emit()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.FocusIn, QEvent.Type.FocusOut):
            self.setProperty("active", event.type() == QEvent.Type.FocusIn)
            refresh_style(self)
            self._update_resources_button()
        return False
