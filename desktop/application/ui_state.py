"""The window state that persists between runs."""

from desktop.application.assistant import Assistant


class UiState:
    """Loads and saves the main window's geometry and zoom factor."""

    def __init__(self, assistant: Assistant) -> None:
        self._store = assistant.ui_state

    def load_geometry(self) -> str:
        """Return the main window's geometry in hexadecimal, or "" on the first run."""
        return self._store.get_value("geometry")

    def save_geometry(self, geometry_hex: str) -> None:
        self._store.set_value("geometry", geometry_hex)

    def load_zoom(self) -> float:
        return float(self._store.get_value("zoom") or 1)

    def save_zoom(self, zoom: float) -> None:
        self._store.set_value("zoom", str(zoom))
