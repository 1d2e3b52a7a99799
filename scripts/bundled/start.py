"""The entry point of the self-contained app."""

import os
import sys

from desktop.cli import main

# PyInstaller sets LD_LIBRARY_PATH to the bundled libraries, which would break other programs that Sayso starts.
if sys.platform == "linux":
    os.environ.pop("LD_LIBRARY_PATH", None)
    if original_library_path := os.environ.pop("LD_LIBRARY_PATH_ORIG", ""):
        os.environ["LD_LIBRARY_PATH"] = original_library_path
os.environ["PYINSTALLER_RESET_ENVIRONMENT"] = "1"  # makes a Sayso subprocess set LD_LIBRARY_PATH again
os.environ["MONTY_BIN"] = os.path.join(sys.prefix, "monty.exe" if sys.platform == "win32" else "monty")
main()
