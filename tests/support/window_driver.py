"""Drives Qt widgets with simulated input, finding them by their accessible names."""

from contextlib import asynccontextmanager

from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QCheckBox, QLabel, QPlainTextEdit, QRadioButton, QTextEdit, QWidget
from shiboken6 import delete

from desktop.ui.widgets import tasks
from desktop.ui.widgets.theme import theme
from tests.support.app_harness import wait_until


class WindowDriver:
    """Finds and operates the descendants of the widget `root`."""

    def __init__(self, root):
        self.root = root

    def find_widgets(self, name):
        return [
            widget
            for widget in self.root.findChildren(QWidget)
            if widget.accessibleName() == name and widget.isVisible()
        ]

    async def wait_for_widget(self, name):
        widgets = await wait_until(
            lambda: [widget for widget in self.find_widgets(name) if widget.isEnabled()],
            f"a visible, enabled widget named {name!r}",
        )
        return widgets[-1]

    async def click(self, name):
        widget = await self.wait_for_widget(name)
        position = (
            QPoint(6, widget.height() // 2) if isinstance(widget, QCheckBox | QRadioButton) else widget.rect().center()
        )
        QTest.mouseClick(widget, Qt.MouseButton.LeftButton, pos=position)

    async def set_text(self, name, text):
        widget = await self.wait_for_widget(name)
        widget.setFocus()
        (widget.setPlainText if isinstance(widget, QPlainTextEdit) else widget.setText)(text)

    async def send_message(self, text):
        await self.set_text("Message", text)
        QTest.keyClick(await self.wait_for_widget("Message"), Qt.Key.Key_Return)

    @property
    def text(self):
        """The text of all visible labels and text editors."""
        visible_widgets = [widget for widget in self.root.findChildren(QWidget) if widget.isVisible()]
        labels = [widget.text() for widget in visible_widgets if isinstance(widget, QLabel)]
        return "\n".join(labels + [widget.toPlainText() for widget in visible_widgets if isinstance(widget, QTextEdit)])

    async def wait_for_text(self, text):
        try:
            await wait_until(lambda: text in self.text, f"the text {text!r}")
        except TimeoutError as error:
            error.add_note(f"Visible text:\n{self.text}")
            raise

    def save_screenshot(self, path, theme_name="light"):
        theme.apply_theme(theme_name)
        self.root.grab().save(str(path))


@asynccontextmanager
async def drive_widget(root):
    """Show `root` and yield a WindowDriver for it. On exit, cancel the UI tasks and delete `root`."""
    root.show()
    root.activateWindow()
    try:
        yield WindowDriver(root)
    finally:
        await tasks.cancel_all_tasks()
        delete(root)


@asynccontextmanager
async def open_page(world, page_class):
    """Yield a WindowDriver for an instance of `page_class`, without the main window."""
    theme.apply_theme("light", 1)
    await world.assistant.load_tool_services()
    page = page_class(world.assistant)
    page.setObjectName("canvas")
    page.resize(900, 760)
    async with drive_widget(page) as driver:
        await page.load_content()
        yield driver


@asynccontextmanager
async def open_window(world):
    """Yield a WindowDriver whose `root` is the MainWindow. `root.chat_pane.session` is the open session."""
    from desktop.ui.windows.main_window import MainWindow

    theme.apply_theme("light", 1)
    async with drive_widget(MainWindow(world.assistant)) as driver:
        yield driver
        driver.root.detach_listeners()
