"""Starting one of Sayso's own modules as a child process."""

import os
import sys

from desktop import PACKAGE_DIRECTORY


def build_module_command(module: str) -> list[str]:
    """Return the command that runs `module.main()`. A frozen build has no interpreter, so it runs itself."""
    if getattr(sys, "frozen", False):
        return [sys.executable, "--child", module]
    # -P keeps the working directory off `sys.path`, so that its files cannot shadow a library.
    source = f"import sys; sys.path.append({str(PACKAGE_DIRECTORY.parent)!r}); import {module} as m; m.main()"
    return [sys.executable, "-P", "-c", source]


def build_sanitized_environment() -> dict[str, str]:
    """Return `os.environ` without the variables whose names suggest a secret."""
    secret_markers = ("KEY", "TOKEN", "SECRET", "PASSWORD", "ANTHROPIC_", "OPENAI_")
    return {
        name: value
        for name, value in os.environ.items()
        if not any(marker in name.upper() for marker in secret_markers)
    }
