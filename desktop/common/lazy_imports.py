"""Lazy loading of the provider SDKs, whose packages import thousands of type modules that Sayso never uses."""

import sys

_SDK_PACKAGES = ("anthropic", "openai")
_LAZY_FLAG = 1  # the bit of IMPORT_NAME's argument that the `lazy` keyword sets


def enable_lazy_sdk_imports() -> None:
    """Make every module-level import inside the SDKs lazy. This is process-wide, so only an entry point calls it."""
    sys.set_lazy_imports_filter(_is_lazy_import)
    sys.set_lazy_imports("all")


def _is_lazy_import(importer: str | None, imported: str, from_list: tuple[str, ...] | None) -> bool:
    if importer and importer.partition(".")[0] in _SDK_PACKAGES:
        return True
    # WORKAROUND: in "all" mode the filter also decides explicit `lazy` statements, and its arguments do not identify
    # them. The instruction that the importing frame is executing does.
    frame = sys._getframe(1)
    return bool(frame.f_code.co_code[frame.f_lasti + 1] & _LAZY_FLAG)
