"""The splitter that shows one panel beside the main content."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSplitter, QWidget


class SidePanelHost(QSplitter):
    """Holds `content_widget` and an optional panel. `panel_toggled` is emitted when the panel opens or closes."""

    panel_toggled = Signal()

    def __init__(self, content_widget: QWidget) -> None:
        super().__init__(childrenCollapsible=False, handleWidth=1)
        self.addWidget(content_widget)
        self.panel: QWidget | None = None

    def show_panel(self, panel: QWidget) -> None:
        if self.panel:
            self.replaceWidget(1, panel)
            self.panel.deleteLater()
            self.panel = panel
        else:
            self.panel = panel
            self.addWidget(panel)
            self.panel_toggled.emit()
            self.setSizes([10_000, 10_000])  # Qt scales the sizes to the available width

    def close_panel(self) -> None:
        if self.panel:
            self.panel.hide()
            self.panel.deleteLater()
            self.panel = None
            self.panel_toggled.emit()


def show_side_panel(source_widget: QWidget, panel: QWidget) -> None:
    """Show `panel` in the window of `source_widget`, or as its own window if that one has no `SidePanelHost`."""
    if host := source_widget.window().findChild(SidePanelHost):
        host.show_panel(panel)
    else:
        panel.setParent(source_widget.window(), Qt.WindowType.Window)
        panel.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        panel.resize(600, 700)
    panel.show()
    panel.setFocus()


def close_side_panel(panel: QWidget) -> None:
    if isinstance(host := panel.parent(), SidePanelHost):
        host.widget(0).setFocus()  # type: ignore[union-attr]  # Qt would focus the next button, which may be Approve
        host.close_panel()
    else:
        panel.close()
