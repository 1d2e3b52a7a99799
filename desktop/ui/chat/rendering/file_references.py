"""Finds the file paths that a text mentions."""

import re
from urllib.parse import unquote

MAX_REFERENCES = 100
_ROOT = r"(?:~[/\\]|/(?=[\w.])|[A-Za-z]:[/\\])"
_EXTENSION = r"\.[A-Za-z][A-Za-z0-9]{0,4}(?![\w/\\]|\.\w)"
# A path without delimiters may contain spaces only if it ends in an extension.
BARE_PATH_PATTERN = re.compile(
    rf"(?<![\w:/.~<\\]){_ROOT}(?:(?:(?! {_ROOT}|[.,] )[^\n`*|<>\":\[\]]){{1,200}}?{_EXTENSION}|[^\s`*|<>\":,\])]*[\w/])"
)
FILE_LINK_PATTERN = re.compile(r"!?\[([^\[\]\n]+)\]\(<?((?:[^()\n<>]|\([^()\n]*\))+?)>?\)")
_CODE_SPAN_PATTERN = re.compile(rf"`({_ROOT}[^`\n]+|[^`\n]+{_EXTENSION})`")
_URL_PATTERN = re.compile(r"[A-Za-z][\w+.-]+:|//|\\\\|#")


def parse_link_target(target: str) -> str | None:
    """Return the local path that a link's `target` names, or None if it names anything else."""
    path = re.sub(r"^(?:file://(?=/)|sandbox:)(?:/(?=[A-Za-z]:))?", "", unquote(target))
    return None if _URL_PATTERN.match(path) or not re.search(rf"^{_ROOT}|{_EXTENSION}$", path) else path


def find_file_references(text: str) -> list[str]:
    """Return the candidate paths in `text`. They may not exist."""
    paths = [parse_link_target(match[2]) for match in FILE_LINK_PATTERN.finditer(text)]
    paths += _CODE_SPAN_PATTERN.findall(text)
    paths += BARE_PATH_PATTERN.findall(_CODE_SPAN_PATTERN.sub("", FILE_LINK_PATTERN.sub("", text)))
    return list(dict.fromkeys(filter(None, paths)))[:MAX_REFERENCES]
