"""PyInstaller's QtGui hook without the plugins that Sayso never uses, which depend on GTK, QML and GPL-only code."""

import re

from PyInstaller.utils.hooks.qt import add_qt6_dependencies

UNUSED_PLUGIN_PATTERN = re.compile(r"gtk3|virtualkeyboard|qpdf|eglfs|evdev|tuiotouch|linuxfb|minimal|vkkhr|qvnc")

hiddenimports, binaries, datas = add_qt6_dependencies(__file__)
binaries = [
    (source, directory)
    for source, directory in binaries
    if not UNUSED_PLUGIN_PATTERN.search(re.split(r"[\\/]", source)[-1])
]
