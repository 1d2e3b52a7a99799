"""Implements scripts/package, which builds a self-contained app in dist/ or the directory given as its argument."""

import argparse
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

from desktop import __version__, get_resource_path
from scripts.bootstrap import ROOT
from scripts.installers import build_installer

BUNDLED_DIRECTORY = ROOT / "scripts" / "bundled"
ARTIFACT_STEM = f"sayso-{__version__}-{sys.platform}-{platform.machine().lower()}"


def render_icon(path: Path, size_pixels: int) -> None:
    image = QImage(size_pixels, size_pixels, QImage.Format.Format_ARGB32)
    image.fill(0)
    with QPainter(image) as painter:
        QSvgRenderer(str(get_resource_path("sayso.svg"))).render(painter)
    image.save(str(path))


def build_bundle(output_directory: Path) -> Path:
    """Build the app for this platform in `output_directory`, and return the path of its archive."""
    app_directory = output_directory / "sayso"
    with tempfile.TemporaryDirectory() as work_directory:
        render_icon(Path(work_directory, "sayso.png"), 1024)  # PyInstaller makes the .ico or .icns from it
        path_arguments = [
            "--distpath",
            str(output_directory),
            "--workpath",
            work_directory,
            str(BUNDLED_DIRECTORY / "sayso.spec"),
        ]
        subprocess.run(
            [sys.executable, "-m", "PyInstaller", "-y", "--log-level=WARN", *path_arguments], cwd=ROOT, check=True
        )
        shutil.copytree(Path(work_directory, "sayso", "licenses"), app_directory / "licenses")
    if sys.platform == "linux":
        render_icon(app_directory / "sayso.png", 256)
        for filename in ("sayso.desktop", "add-to-menu"):
            shutil.copy(BUNDLED_DIRECTORY / filename, app_directory)
    archive_format = "zip" if sys.platform == "win32" else "gztar"  # tar keeps links and permissions
    bundle_name = "Sayso.app" if sys.platform == "darwin" else app_directory.name
    return Path(
        shutil.make_archive(str(output_directory / ARTIFACT_STEM), archive_format, output_directory, bundle_name)
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/package")
    parser.add_argument("output_directory", nargs="?", type=Path, default=ROOT / "dist")
    parser.add_argument("--installer", action="store_true", help="also build a .deb, a .dmg or a setup program")
    arguments = parser.parse_args()
    output_directory = arguments.output_directory.resolve()
    print(build_bundle(output_directory))
    if arguments.installer:
        print(build_installer(output_directory, ARTIFACT_STEM))


if __name__ == "__main__":
    main()
