"""Fixtures for tests of the provider setup pages."""

import socket
from dataclasses import replace

import pytest
from PySide6.QtWidgets import QMenu

from desktop.models.registry import load_presets
from tests.support.app_harness import wait_until


@pytest.fixture
def redirect_preset(monkeypatch):
    """Yield a function that sets the base URL of a preset.

    The local presets initially use its `nowhere` attribute, a loopback URL that refuses connections.
    """

    def set_preset_url(name, base_url):
        monkeypatch.setitem(load_presets(), name, replace(ORIGINAL_PRESETS[name], base_url=base_url))

    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        set_preset_url.nowhere = f"http://127.0.0.1:{closed_socket.getsockname()[1]}/v1"
        for name in ("ollama", "lmstudio"):
            set_preset_url(name, set_preset_url.nowhere)
        yield set_preset_url


ORIGINAL_PRESETS = dict(load_presets())


async def choose_open_menu_entry(ui, text):
    """Wait for a menu to open, then trigger its action labelled `text`."""
    (menu,) = await wait_until(
        lambda: [menu for menu in ui.root.findChildren(QMenu) if menu.isVisible()],
        f"an open menu in which to choose {text!r}",
    )
    menu.close()
    next(action for action in menu.actions() if action.text() == text).trigger()
