"""Installs the system packages that the tests need with apt, or prints their names if it cannot."""

import glob
import os
import shutil
import subprocess
import sys

from desktop.ui.platform import qt_check

# Debian package -> a command or path glob that shows it is installed, by any package manager.
BASE_PACKAGES = {
    "xvfb": "Xvfb",
    "xauth": "xauth",
    "xdotool": "xdotool",
    "fonts-dejavu-core": "/usr/share/fonts/**/DejaVuSans.ttf",
    "fonts-noto-core": "/usr/share/fonts/**/NotoSansArabic*",
    "fonts-noto-cjk": "/usr/share/fonts/**/NotoSans*CJK*",
    "fonts-noto-color-emoji": "/usr/share/fonts/**/Noto*Emoji*",
    "gnome-keyring": "gnome-keyring-daemon",
    "dbus": "dbus-daemon",
    "libglib2.0-bin": "gdbus",
    "dovecot-imapd": "/usr/lib*/dovecot/imap",
    "bubblewrap": "bwrap",
    "git": "git",
    "poppler-utils": "pdftotext",
    "python3": "/usr/bin/python3",
    "nodejs": "node",
    "npm": "npm",
}
FULL_SUITE_PACKAGES = {
    "chromium": "chromium",
    "libreoffice-writer": "/usr/lib*/libreoffice/program/libswlo.so",
    "libreoffice-calc": "/usr/lib*/libreoffice/program/libsclo.so",
    "libreoffice-impress": "/usr/lib*/libreoffice/program/libsdlo.so",
    "python3-pyatspi": "/usr/lib/python3*/*-packages/pyatspi",
    "at-spi2-core": "/usr/lib*/at-spi*",
    "xandikos": "xandikos",  # the second CalDAV server
    "binutils": "objdump",  # for PyInstaller
}


def find_missing_packages(full: bool) -> list[str]:
    indicators = BASE_PACKAGES | FULL_SUITE_PACKAGES if full else BASE_PACKAGES
    missing_packages = [
        name
        for name, indicator in indicators.items()
        if not (glob.glob(indicator, recursive=True) if indicator[0] == "/" else shutil.which(indicator))
    ]
    # An older bubblewrap, such as the one that Debian 12 first came with, has no overlays.
    if "bubblewrap" not in missing_packages and "--overlay" not in subprocess.getoutput("bwrap --help"):
        missing_packages.append("bubblewrap")
    return [*qt_check.find_missing_libraries(["core", "xcb"]).values(), *missing_packages]


def install_missing_packages(full: bool) -> None:
    if sys.platform != "linux" or not (packages := find_missing_packages(full)):
        return
    install_command = ["apt-get", "install", "--yes", "--no-install-recommends", *packages]
    if shutil.which("apt-get") and (root_prefix := _get_root_command_prefix()) is not None:
        print(f"== {' '.join([*root_prefix, *install_command])}", flush=True)
        subprocess.call([*root_prefix, "apt-get", "update", "-qq"])
        subprocess.call([*root_prefix, "env", "DEBIAN_FRONTEND=noninteractive", *install_command, "-qq"])
    if packages := find_missing_packages(full):
        advice = f"On Debian or Ubuntu:\n  sudo apt-get install {' '.join(packages)}"
        print(f"Some tests will fail because system packages are missing. {advice}", file=sys.stderr, flush=True)


def _get_root_command_prefix() -> list[str] | None:
    """Return the prefix that runs a command as root, or None if sudo is absent or cannot prompt for a password."""
    if os.geteuid() == 0:
        return []
    if shutil.which("sudo") and (sys.stdin.isatty() or subprocess.call(["sudo", "-n", "true"]) == 0):
        return ["sudo"]
    return None
