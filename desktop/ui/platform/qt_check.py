"""Reports missing system libraries before Qt loads, because Qt aborts and rarely names the missing library."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterable

# Qt component -> {shared library that it links to: Debian package that provides the library}.
REQUIRED_LIBRARIES = {
    "core": {
        "libglib-2.0.so.0": "libglib2.0-0",
        "libEGL.so.1": "libegl1",
        "libGL.so.1": "libgl1",
        "libdbus-1.so.3": "libdbus-1-3",
        "libfontconfig.so.1": "libfontconfig1",
        "libxkbcommon.so.0": "libxkbcommon0",
        "libgssapi_krb5.so.2": "libgssapi-krb5-2",
    },
    "xcb": {
        "libX11-xcb.so.1": "libx11-xcb1",
        "libxcb-cursor.so.0": "libxcb-cursor0",
        "libxcb-icccm.so.4": "libxcb-icccm4",
        "libxcb-keysyms.so.1": "libxcb-keysyms1",
        "libxcb-randr.so.0": "libxcb-randr0",
        "libxcb-shape.so.0": "libxcb-shape0",
        "libxcb-sync.so.1": "libxcb-sync1",
        "libxcb-xfixes.so.0": "libxcb-xfixes0",
        "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    },
    "wayland": {"libwayland-client.so.0": "libwayland-client0", "libwayland-cursor.so.0": "libwayland-cursor0"},
}


def describe_missing_libraries() -> str | None:
    """Return a message with the missing libraries and their install command, or None if none is missing.

    Only the libraries that Qt needs for the current platform plugin are loaded.
    """
    if sys.platform != "linux":
        return None
    platform = os.environ.get("QT_QPA_PLATFORM") or ("wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb")
    missing = find_missing_libraries(
        component for component in REQUIRED_LIBRARIES if component == "core" or platform.startswith(component)
    )
    if not missing:
        return None
    summary = f"Sayso's window needs system libraries that are not installed: {', '.join(missing)}."
    if shutil.which("apt-get"):
        return f"{summary} Install them with:\n  sudo apt-get install {' '.join(missing.values())}"
    if package_manager := next(filter(shutil.which, ("dnf", "zypper")), None):  # both accept a library name
        requirements = " ".join(f"'{library}()(64bit)'" for library in missing)
        return f"{summary} Install them with:\n  sudo {package_manager} install {requirements}"
    if shutil.which("pacman"):
        return f"{summary} Install them with:\n  sudo pacman -Fy && sudo pacman -S $(pacman -Fq {' '.join(missing)})"
    return f"{summary} Install them with your package manager."


def find_missing_libraries(components: Iterable[str]) -> dict[str, str]:
    """Return the libraries of `components` that cannot be loaded, each mapped to its Debian package."""
    return {
        library: package
        for component in components
        for library, package in REQUIRED_LIBRARIES[component].items()
        if not _can_load_library(library)
    }


def _can_load_library(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
