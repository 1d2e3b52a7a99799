"""Collects the license notices of everything in the self-contained app."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from desktop import get_resource_path
from scripts.bootstrap import ROOT

_NOTICE_FILENAME_PATTERN = re.compile(r"licen[cs]e|copying|notice|\bofl\b", re.IGNORECASE)


def list_runtime_distributions() -> list[metadata.Distribution]:
    """Return Sayso's direct and transitive runtime dependencies on this platform, sorted by name."""
    declared_lines = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    pending = [(line, "") for line in declared_lines]
    visited_lines = set()
    distributions = {}
    while pending:
        line, extra = pending.pop()
        requirement = Requirement(line)
        if line not in visited_lines and (not requirement.marker or requirement.marker.evaluate({"extra": extra})):
            visited_lines.add(line)
            distribution = metadata.distribution(requirement.name)
            distributions[distribution.name.lower()] = distribution
            pending += [
                (dependency, requested_extra)
                for dependency in distribution.requires or ()
                for requested_extra in requirement.extras or [""]
            ]
    return [distributions[name] for name in sorted(distributions)]


def write_notices(output_directory: Path, libraries: Iterable[str]) -> None:
    """Copy all notices to `output_directory`, including those of the system packages that own `libraries`."""
    shutil.copytree(ROOT / "scripts" / "bundled" / "licenses", output_directory, dirs_exist_ok=True)
    shutil.copy(ROOT / "LICENSE", output_directory / "Sayso.txt")
    _copy_files(
        (file for file in get_resource_path("fonts").iterdir() if file.suffix not in (".otf", ".ttf")),
        output_directory / "fonts",
    )
    _copy_files(
        (Path(python_directory, "LICENSE.txt") for python_directory in (sysconfig.get_path("stdlib"), sys.base_prefix)),
        output_directory / "Python",
    )
    index_lines = []
    for distribution in list_runtime_distributions():
        package_metadata = distribution.metadata.json
        license_name = str(
            package_metadata.get("license_expression") or package_metadata.get("license") or "see its folder"
        )
        index_lines.append(f"{distribution.name} {distribution.version}: {license_name.splitlines()[0]}\n")
        for file in distribution.files or ():
            if _NOTICE_FILENAME_PATTERN.search(str(file)) and file.suffix not in (".py", ".pyc"):
                _copy_files([Path(file.locate())], output_directory.joinpath(distribution.name, *file.parts[1:-1]))
    (output_directory / "INDEX.txt").write_text("".join(index_lines), "utf-8")
    if shutil.which("dpkg-query"):
        names = [f"*/{Path(library).name}" for library in libraries if library.startswith(("/lib", "/usr/lib"))]
        search_output = subprocess.run(["dpkg-query", "--search", *names], capture_output=True, text=True).stdout
        for package in set(re.findall(r"^([\w.+-]+):", search_output, re.MULTILINE)):
            _copy_files([Path("/usr/share/doc", package, "copyright")], output_directory / "system" / package)


def _copy_files(files: Iterable[Path], output_directory: Path) -> None:
    for file in filter(Path.is_file, files):
        output_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, output_directory)
