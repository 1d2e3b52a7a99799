import shutil

import pytest

from desktop.ui.platform import qt_check


@pytest.mark.parametrize(
    ("package_manager", "expected_command"),
    [("apt-get", "apt-get install libabsent1"), ("dnf", "dnf install 'libabsent.so.1()(64bit)'"), ("", "manager")],
)
def test_missing_library_is_reported_with_its_install_command(monkeypatch, package_manager, expected_command):
    monkeypatch.setitem(qt_check.REQUIRED_LIBRARIES["xcb"], "libabsent.so.1", "libabsent1")
    monkeypatch.setattr(shutil, "which", lambda name: name == package_manager)
    assert qt_check.describe_missing_libraries() is None  # the offscreen platform needs no X11 library
    monkeypatch.delenv("QT_QPA_PLATFORM")
    assert "not installed: libabsent.so.1." in qt_check.describe_missing_libraries()
    assert expected_command in qt_check.describe_missing_libraries()
