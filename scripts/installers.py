"""Wraps the self-contained app in the platform's installer: a .deb, a .dmg or an Inno Setup program."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from desktop import __version__
from desktop.ui.platform.qt_check import REQUIRED_LIBRARIES
from scripts.bootstrap import ROOT

DEBIAN_DEPENDENCIES = [package for libraries in REQUIRED_LIBRARIES.values() for package in libraries.values()]


def build_installer(output_directory: Path, stem: str) -> Path:
    """Build an installer named `stem` from the app in `output_directory`, and return its path."""
    suffix, build = {
        "linux": (".deb", _build_debian_package),
        "darwin": (".dmg", _build_disk_image),
        "win32": (".exe", _build_setup_program),
    }[sys.platform]
    installer_path = output_directory / f"{stem}{suffix}"
    build(output_directory, installer_path)
    return installer_path


def _build_debian_package(output_directory: Path, installer_path: Path) -> None:
    app_directory = output_directory / "sayso"
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    glibc_version = subprocess.check_output(["getconf", "GNU_LIBC_VERSION"], text=True).split()[1]
    control_fields = {
        "Package": "sayso",
        "Version": __version__,
        "Architecture": architecture,
        "Maintainer": "Sayso contributors",
        "Section": "utils",
        "Depends": ", ".join([f"libc6 (>= {glibc_version})", *DEBIAN_DEPENDENCIES]),
        "Recommends": "bubblewrap (>= 0.11), gnome-keyring | kwalletmanager | keepassxc",
        "Description": "Desktop assistant for your files and mail",
    }
    with tempfile.TemporaryDirectory() as work_directory:
        root = Path(work_directory, "root")
        shutil.copytree(app_directory, root / "opt/sayso", symlinks=True)
        (root / "opt/sayso/add-to-menu").unlink()
        for directory in ("DEBIAN", "usr/bin", "usr/share/applications", "usr/share/icons/hicolor/256x256/apps"):
            (root / directory).mkdir(parents=True)
        (root / "usr/bin/sayso").symlink_to("/opt/sayso/sayso")
        shutil.copy(app_directory / "sayso.desktop", root / "usr/share/applications")
        shutil.copy(app_directory / "sayso.png", root / "usr/share/icons/hicolor/256x256/apps")
        (root / "DEBIAN/control").write_text("".join(f"{name}: {value}\n" for name, value in control_fields.items()))
        subprocess.run(["chmod", "-R", "u=rwX,go=rX", root], check=True)
        subprocess.run(["dpkg-deb", "--root-owner-group", "-Zzstd", "--build", root, installer_path], check=True)


def _build_disk_image(output_directory: Path, installer_path: Path) -> None:
    with tempfile.TemporaryDirectory() as volume_directory:
        subprocess.run(["ditto", output_directory / "Sayso.app", Path(volume_directory, "Sayso.app")], check=True)
        Path(volume_directory, "Applications").symlink_to("/Applications")
        options = ["-ov", "-volname", "Sayso", "-srcfolder", volume_directory]
        subprocess.run(["hdiutil", "create", *options, installer_path], check=True)


def _build_setup_program(output_directory: Path, installer_path: Path) -> None:
    definitions = [f"/DVersion={__version__}", f"/DAppDirectory={output_directory / 'sayso'}"]
    output_options = [f"/O{output_directory}", f"/F{installer_path.stem}"]
    subprocess.run(["iscc", "/Q", *definitions, *output_options, ROOT / "scripts/bundled/sayso.iss"], check=True)
