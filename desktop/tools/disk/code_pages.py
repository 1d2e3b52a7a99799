"""The legacy code page that the user's non-Unicode text files are most likely to have."""

import locale
import os
import re
import sys
from pathlib import Path
lazy import plistlib

_LANGUAGES_BY_CODE_PAGE = {
    "cp1250": "bs cs hr hu pl ro sk sl sq",
    "cp1251": "be bg kk ky mk mn ru sr tg tt uk",
    "cp1253": "el",
    "cp1254": "az tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp1258": "vi",
    "cp874": "th",
    "cp932": "ja",
    "cp949": "ko",
    "big5hkscs": "zh_HK zh_MO zh_TW",
    "gb18030": "zh",
}
_CODE_PAGE_BY_LANGUAGE = frozendict(
    {language: name for name, languages in _LANGUAGES_BY_CODE_PAGE.items() for language in languages.split()}
)
LATIN_CODE_PAGES = frozenset({"cp1250", "cp1252", "cp1254", "cp1257", "cp1258"})


def get_locale_code_page() -> str:
    """Return the codec name of the Windows code page for the user's language."""
    # Python sets LC_CTYPE to "C.UTF-8" if the named locale is not installed, so a value without a region is ignored.
    name = next((value for key in ("LC_ALL", "LC_CTYPE", "LANG") if "_" in (value := os.environ.get(key, ""))), "")
    if not name and sys.platform == "win32":
        name = locale.getdefaultlocale()[0] or ""
    elif not name and sys.platform == "darwin":  # An app that Finder starts has no LANG.
        name = _read_macos_locale()
    return _CODE_PAGE_BY_LANGUAGE.get(name[:5]) or _CODE_PAGE_BY_LANGUAGE.get(name[:2], "cp1252")


def _read_macos_locale() -> str:
    """Return the locale from System Settings without its script, as in "zh_TW" for "zh-Hant_TW", or ""."""
    try:
        preferences = plistlib.loads((Path.home() / "Library/Preferences/.GlobalPreferences.plist").read_bytes())
    except OSError, ValueError:
        return ""
    return re.sub(r"-[A-Za-z]+", "", preferences.get("AppleLocale", ""))
