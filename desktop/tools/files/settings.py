"""The `[documents]` settings section."""

import ctypes
import getpass
import sys
from dataclasses import dataclass

from desktop.settings.section import SettingsSection

_NAME_DISPLAY = 3  # The EXTENDED_NAME_FORMAT of a full name, such as "Sam Carter".


@dataclass(frozen=True)
class DocumentSettings:
    author: str = ""  # the name on tracked changes and comments; empty for the name of the system account

    def get_author_name(self) -> str:
        return self.author.strip() or _read_account_full_name() or getpass.getuser()


DOCUMENTS_SECTION = SettingsSection("documents", DocumentSettings)

if sys.platform == "win32":

    def _read_account_full_name() -> str:
        buffer = ctypes.create_unicode_buffer(256)
        ctypes.windll.secur32.GetUserNameExW(_NAME_DISPLAY, buffer, ctypes.byref(ctypes.c_ulong(len(buffer))))
        return buffer.value

else:
    import os
    import pwd

    def _read_account_full_name() -> str:
        try:
            return pwd.getpwuid(os.getuid()).pw_gecos.partition(",")[0]
        except KeyError:  # A container's user may have no account.
            return ""
