# The PyInstaller spec of the self-contained app. scripts/bundle.py runs it, and adds the icon and the notices.
import inspect
import shutil
import sys
import sysconfig
from importlib.metadata import packages_distributions
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, copy_metadata

from desktop import __version__
from desktop.tools.documents.ocr.languages import get_built_in_model_path
from scripts.bootstrap import ROOT
from scripts.notices import list_runtime_distributions, write_notices

QT_PACKAGES = {"PySide6", "shiboken6", "Shiboken"}  # their hooks take only the parts in use
runtime_distributions = {distribution.name: distribution for distribution in list_runtime_distributions()}
owners_by_package = {
    name: owner_names
    for name, owner_names in packages_distributions().items()
    if name.isidentifier() and not name.startswith("__")
}
packages = {name for name, owner_names in owners_by_package.items() if runtime_distributions.keys() & owner_names}

# Every module is a hidden import, because PyInstaller cannot detect imports by dotted string (toolboxes, providers,
# pages and workers) or imports in extension modules.
sources = [file.relative_to(ROOT) for file in (ROOT / "desktop").rglob("*.py")]
sources += [file for distribution in runtime_distributions.values() for file in distribution.files]
hidden_imports = [
    ".".join([*file.parts[:-1], module]).removesuffix(".__init__")
    for file in sources
    if (module := inspect.getmodulename(file.name)) not in (None, "__main__")
    and not {"..", "__pycache__", "tests", *QT_PACKAGES}.intersection(file.parts)
    and all(part.isidentifier() for part in file.parts[:-1])
]

data_files = [(str(ROOT / "resources"), "desktop/resources")]
data_files.append((str(get_built_in_model_path()), "share/tessdata"))  # tessdata looks under sys.prefix
for package in packages - QT_PACKAGES:
    data_files += collect_data_files(package, excludes=["**/*.h", "**/*.pyi", "**/*.pxi", "**/*.pyx", "**/*.pxd"])
for name in runtime_distributions:  # some read their version from metadata, and keyring its backend entry points
    data_files += copy_metadata(name)

analysis = Analysis(
    [str(Path(SPECPATH, "start.py"))],
    pathex=[str(ROOT)],
    binaries=[(shutil.which("monty", path=sysconfig.get_path("scripts")), ".")],
    datas=data_files,
    hiddenimports=hidden_imports,
    hookspath=[str(Path(SPECPATH, "hooks"))],
    # Libraries import whatever happens to be installed, such as the test tools.
    excludes=["readline", "tkinter", *(set(owners_by_package) - {*packages, "desktop"})],
)
# Qt's dependencies can bring in a system library, such as libcrypto, that is older than the interpreter's own copy.
for index, (name, source, kind) in enumerate(analysis.binaries):
    interpreter_library = Path(sys.base_prefix, "lib", name)
    if kind == "BINARY" and source.startswith(("/lib", "/usr/lib")) and interpreter_library.is_file():
        analysis.binaries[index] = (name, str(interpreter_library), kind)
notice_directory = Path(workpath, "licenses")
write_notices(notice_directory, [source for _, source, kind in analysis.binaries if kind == "BINARY"])

modules = PYZ(analysis.pure)
icon = None if sys.platform == "linux" else str(Path(workpath).parent / "sayso.png")
# Windows needs a console executable for the command line and a windowed one for the app.
if sys.platform == "win32":
    console_by_executable = {"sayso": True, "saysow": False}
else:
    console_by_executable = {"sayso": sys.platform == "linux"}
executables = [
    EXE(modules, analysis.scripts, exclude_binaries=True, name=name, console=console, icon=icon)
    for name, console in console_by_executable.items()
]
collection = COLLECT(*executables, analysis.binaries, analysis.datas, name="sayso")
if sys.platform == "darwin":
    BUNDLE(collection, Tree(str(notice_directory), "licenses"), name="Sayso.app", icon=icon, version=__version__)
