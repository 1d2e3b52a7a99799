"""The directories that hold Sayso's settings and data."""

import os
from pathlib import Path

lazy import platformdirs


def get_app_directories() -> tuple[Path, Path]:
    """Return the settings directory and the data directory. `SAYSO_HOME` overrides both."""
    if home := os.environ.get("SAYSO_HOME"):
        directory = Path(home).expanduser().absolute()
        return directory, directory
    return platformdirs.user_config_path("sayso", appauthor=False), platformdirs.user_data_path(
        "sayso", appauthor=False
    )
