"""Sayso: a desktop assistant that does nothing without your say-so."""

from pathlib import Path

__version__ = "0.2.0"

PACKAGE_DIRECTORY = Path(__file__).parent


def get_resource_path(name: str) -> Path:
    """Return the path of the resource `name`: inside the package if it is installed, or beside it in a checkout."""
    directory = PACKAGE_DIRECTORY / "resources"
    if not directory.is_dir():
        directory = PACKAGE_DIRECTORY.parent / "resources"
    return directory / name
