"""The `[shell]` settings section."""

from dataclasses import dataclass

from desktop.settings.errors import InvalidSettingError
from desktop.settings.section import SettingsSection


@dataclass(frozen=True)
class ShellSettings:
    network: bool = False
    unsandboxed: bool = False
    timeout: int = 300  # seconds
    disk_mb: int = 2000  # the most that one command may write, and separately replace or delete

    def __post_init__(self) -> None:
        for key in ("timeout", "disk_mb"):
            if getattr(self, key) < 1:
                raise InvalidSettingError(key, "must be at least 1")


SHELL_SECTION = SettingsSection("shell", ShellSettings)
