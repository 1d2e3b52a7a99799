"""Path resolution and access rules. Every path that the model supplies must be resolved through this module."""

import ntpath
import os
import re
import stat
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
lazy import difflib

from desktop import PACKAGE_DIRECTORY, get_resource_path
from desktop.agent.approval.policy import READ, WRITE, Effect, Grant, is_within_directory
from desktop.agent.approval.previews import unescape_invisible
from desktop.agent.tool import AccessRefusedError, Context, DependencyPendingError, ToolError
from desktop.tools.disk.filesystem import is_cloud_placeholder, is_directory, path_exists, resolve_unicode_form
from desktop.tools.disk.overlay import get_backing_path
from desktop.tools.disk.similar_names import list_names

_SECRET_NAME_PATTERN = re.compile(
    r"\.env([._-].*)?|\.(envrc|netrc|pgpass|git-credentials)|.*\.(env|pem|key|p12|pfx|ppk|kdbx|jks)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_\w+)?",
    re.DOTALL,  # a name may hold a line break
)
_PRIVATE_KEY_PATTERN = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_PROGRAM_NAME_PATTERN = re.compile(
    r"makefile|.*\.(sh|bash|zsh|fish|command|py|pyw|pth|rb|pl|php|js|mjs|cjs|jar|scpt|applescript|desktop|service"
    r"|appimage|app|exe|com|dll|so|dylib|msi|scr|bat|cmd|ps1|psm1|vbs|wsf|hta|lnk|reg)",
    re.DOTALL,
)
# Windows and FAT ignore dots and spaces at the end of a component. HFS+ ignores these format characters anywhere.
_IGNORED_SUFFIX_PATTERN = re.compile(r"(?<=[^. /\\])[. ]+(?=[/\\]|\Z)")
_IGNORED_CHARACTER_PATTERN = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_SHORT_NAME_PATTERN = re.compile(r"[^.]{0,6}~\d+(\.[^.]{1,3})?")  # an 8.3 alias, such as GITCON~1
_PROTECTED_GIT_ENTRIES = {"hooks", "config", "config.worktree", "commondir"}
_DIRECTORY_OVERRIDE_VARIABLES = {".config": "XDG_CONFIG_HOME", ".local/share": "XDG_DATA_HOME", ".gnupg": "GNUPGHOME"}


class Paths:
    """Resolves paths, refuses protected ones, and builds the effects that reading or writing a path has."""

    def __init__(self, get_configured_directories: Callable[[], Sequence[str]], app_paths: Iterable[Path]) -> None:
        """`get_configured_directories` returns the `folders` setting. `app_paths` are Sayso's settings and data."""
        self._get_configured_directories = get_configured_directories
        self.home = os.path.realpath(Path.home())
        protected_names = tomllib.loads(get_resource_path("protected.toml").read_text("utf-8"))
        installation_paths = [PACKAGE_DIRECTORY, get_resource_path("")]
        is_frozen = getattr(sys, "frozen", False)
        if sys.prefix != sys.base_prefix or is_frozen:
            installation_paths.append(Path(sys.prefix))
        installation_paths.extend([Path(sys.executable)] if is_frozen else [])
        self.secret_paths = self._resolve_path_variants(
            [*self._expand_protected_names(protected_names["secret"]), *app_paths, *installation_paths]
        )
        self.startup_paths = self._resolve_path_variants(self._expand_protected_names(protected_names["startup"]))
        self._secret_keys = tuple(map(_get_comparison_key, self.secret_paths))
        self._startup_keys = tuple(map(_get_comparison_key, self.startup_paths))

    def _expand_protected_names(self, names: Sequence[str]) -> Iterator[str]:
        """Yield the path of each name, its override from the environment, and the file symlinks directly inside."""
        yield from (name for name in names if name.startswith("/"))
        for name in (name for name in names if not name.startswith("/")):
            candidate_paths = [os.path.join(self.home, name)]
            for default_directory, variable in _DIRECTORY_OVERRIDE_VARIABLES.items():
                override_directory = os.environ.get(variable, "")
                if f"{name}/".startswith(f"{default_directory}/") and os.path.isabs(override_directory):
                    candidate_paths.append(override_directory + name[len(default_directory) :])
            for candidate_path in candidate_paths:
                yield candidate_path
                with suppress(OSError), os.scandir(candidate_path) as entries:
                    yield from [entry.path for entry in entries if entry.is_symlink() and os.path.isfile(entry)]

    def _resolve_path_variants(self, names: Iterable[str | Path]) -> tuple[str, ...]:
        # Keep both the path and its symlink target, because dotfiles often link into another user directory.
        normalized_paths = [os.path.normpath(os.path.join(self.home, name)) for name in names]
        return tuple(dict.fromkeys([*normalized_paths, *map(os.path.realpath, normalized_paths)]))

    def get_granted_directories(self) -> list[str]:
        return [
            os.path.realpath(os.path.join(self.home, os.path.expanduser(name)))
            for name in self._get_configured_directories()
        ]

    def get_read_grants(self) -> list[Grant]:
        return [
            Grant("read", directory, f"read {self.show(directory)}") for directory in self.get_granted_directories()
        ]

    def show(self, path: str) -> str:
        """Format `path` for the user and the model, with `~` for the home directory. `resolve` accepts the result."""
        return (
            "~" + path[len(self.home) :] if is_within_directory(path, self.home) and not _is_root(self.home) else path
        )

    def make_absolute(self, raw_path: str) -> str:
        """Return `raw_path` as an absolute path, without resolving symlinks or checking access."""
        # Listings escape invisible characters, which Persian names and emoji legitimately contain.
        raw_path = unescape_invisible(raw_path)
        if not raw_path.strip() or "\0" in raw_path:
            raise ToolError(f"{raw_path!r} is not a path. Give one such as ~/Documents/notes.txt.")
        path = os.path.expanduser(raw_path)
        if os.path.isabs(path):
            return path
        base_directory = next(iter(self.get_granted_directories()), self.home)
        return os.path.join(base_directory, path)

    def resolve(
        self, raw_path: str, context: Context | None = None, *, write: bool = False, follow_symlinks: bool = True
    ) -> str:
        """Return the real path for `raw_path`, or raise AccessRefusedError if it is protected.

        If `follow_symlinks` is false, a symlink in the final component is not resolved. If `context` is given, raise
        DependencyPendingError when an earlier call in the same reply has a pending write that overlaps the path.
        """
        path = self.make_absolute(raw_path)
        if sys.platform == "win32":  # even a stat of a network path sends the user's credentials to that host
            drive, path_after_drive = os.path.splitdrive(os.path.normpath(path))
            if ":" in path_after_drive or (
                len(drive) > 2
                and not any(
                    is_within_directory(drive + path_after_drive, directory)
                    for directory in self.get_granted_directories()
                )
            ):
                raise AccessRefusedError(
                    f"{raw_path} is a network or device path. The user can add its folder in Settings."
                )
            if _is_reserved_on_windows(path):
                rule = 'A name cannot end in a dot or a space, hold any of <>:"|, or be a device such as NUL'
                raise AccessRefusedError(f"{raw_path} is not a valid path on Windows. {rule}. Use another name.")
        path = resolve_unicode_form(path)
        parent, name = os.path.split(path.rstrip(os.sep))
        resolves_final_component = follow_symlinks or name in ("", ".", "..")
        resolved_path = (
            os.path.realpath(path) if resolves_final_component else os.path.join(os.path.realpath(parent), name)
        )
        # The checks below are valid only for a fully resolved path, which a second realpath leaves unchanged.
        resolved_prefix = resolved_path if resolves_final_component else os.path.dirname(resolved_path)
        if os.path.realpath(resolved_prefix) != resolved_prefix:
            raise ToolError(f"{raw_path} leads through a link that cannot be followed. Give the real path.")
        if short_name := _find_short_name(resolved_path):
            raise AccessRefusedError(
                f"{short_name} is a short alias of another name. Give the full name, as list_files shows it."
            )
        for candidate in (os.path.normpath(path), resolved_path):
            self.check_not_protected(candidate, write=write)
        if context and any(
            is_within_directory(resolved_path, pending_path) or is_within_directory(pending_path, resolved_path)
            for pending_path in _get_pending_write_paths(context)
        ):
            raise DependencyPendingError
        return resolved_path

    def get_protection_reason(self, path: str, *, write: bool = False) -> str:
        """Return the reason that the resolved `path` is protected, or an empty string if it is not."""
        key = _get_comparison_key(path)
        if key.startswith(self._secret_keys) or f"{os.sep}.ssh{os.sep}" in key or f"{os.sep}.gnupg{os.sep}" in key:
            return "it holds keys, credentials, system state or Sayso's own files"
        if write:
            _, git_component, path_in_git = key.partition(f"{os.sep}.git{os.sep}")
            if key.startswith(self._startup_keys) or (
                git_component and (not path_in_git or _PROTECTED_GIT_ENTRIES & set(path_in_git.split(os.sep)))
            ):
                return "what is in it runs by itself, at login or with git"
        return ""

    def check_not_protected(self, path: str, *, write: bool = False) -> None:
        if reason := self.get_protection_reason(path, write=write):
            raise AccessRefusedError(f"{self.show(path)} is protected: {reason}. The user cannot approve this either.")

    def contains_protected_path(self, directory: str) -> bool:
        """Return whether a protected path is at or below `directory`."""
        return any(
            protected_key.startswith(_get_comparison_key(directory))
            for protected_key in (*self._secret_keys, *self._startup_keys)
        )

    def get_read_effect(self, path: str) -> Effect:
        """Return the effect of reading `path`. Reading a secret file always needs approval."""
        targets_directory = is_directory(path)
        if not targets_directory and (is_secret_name(path) or contains_private_key(_read_file_header(path))):
            return Effect(READ, path, always_ask=True)
        parent = os.path.dirname(path)
        scope = path if targets_directory or self._is_too_broad_to_grant(parent) else parent
        return Effect(READ, path, Grant("read", scope, f"read {self.show(scope)}"))

    def writing(self, path: str, content: bytes = b"") -> Effect:
        """Return the effect of writing `path`. `content` is the first bytes that will be written."""
        directory = os.path.dirname(path)
        offered_grant = (
            None
            if self._is_too_broad_to_grant(directory)
            else Grant("write", directory, f"change files in {self.show(directory)}")
        )
        is_program = is_program_name(path) or content.startswith(b"#!") or _is_executable(path)
        always_ask = is_program or is_secret_name(path) or contains_private_key(_read_file_header(path))
        return Effect(WRITE, path, offered_grant=offered_grant, always_ask=always_ask)

    def open_for_reading(self, path: str) -> BinaryIO:
        """Open the resolved `path` in binary mode. Raise ToolError if it now passes through a symlink."""
        flags = [getattr(os, name, 0) for name in ("O_RDONLY", "O_NOFOLLOW", "O_NONBLOCK", "O_BINARY")]
        self.check_not_protected(path)
        backing_path = get_backing_path(path)
        if not os.path.isfile(backing_path):
            raise ToolError(f"{self.show(path)} {_describe_non_file(path)}{self._format_nearest_names(path)}")
        self.check_not_symlinked(path)
        return os.fdopen(os.open(backing_path, sum(flags)), "rb")

    def _format_nearest_names(self, path: str) -> str:
        """Return a sentence with the names nearest to the missing `path`, if its directory may be listed unasked."""
        directory, name = os.path.split(path)
        if path_exists(path) or not any(
            is_within_directory(directory, root) for root in self.get_granted_directories()
        ):
            return ""
        names = [
            entry
            for entry in difflib.get_close_matches(name, list_names(directory), cutoff=0.7)
            if not (is_secret_name(entry) or self.get_protection_reason(os.path.join(directory, entry)))
        ]
        return f" The nearest names are: {', '.join(map(repr, names))}." if names else ""

    def check_not_symlinked(self, path: str) -> None:
        """Raise ToolError if a component of the resolved `path` has since become a symlink."""
        if os.path.realpath(path) != path:
            raise ToolError(f"{self.show(path)} now leads somewhere else, through a link. Look at it again.")

    def _is_too_broad_to_grant(self, directory: str) -> bool:
        return _is_root(directory) or is_within_directory(self.home, directory)


def is_secret_name(path: str) -> bool:
    return bool(_SECRET_NAME_PATTERN.fullmatch(normalize_name(os.path.basename(path))))


def contains_private_key(content: bytes) -> bool:
    return bool(_PRIVATE_KEY_PATTERN.search(content, 0, 4096))


def is_program_name(path: str) -> bool:
    key = _get_comparison_key(path)
    return bool(_PROGRAM_NAME_PATTERN.fullmatch(os.path.basename(key[:-1]))) or f"{os.sep}.git{os.sep}" in key


def normalize_name(name: str) -> str:
    """Map every spelling that some file system treats as the same name or path to one string, on all platforms."""
    if not name.isascii():
        name = _IGNORED_CHARACTER_PATTERN.sub("", name)
    return _IGNORED_SUFFIX_PATTERN.sub("", name).casefold()


def may_be_alias(name: str) -> bool:
    """Whether the component `name` could denote a device, a stream or a file with a different name."""
    return "~" in name or _is_reserved_on_windows(name)


def _is_reserved_on_windows(path: str) -> bool:
    return ntpath.isreserved(path.replace("*", "_").replace("?", "_"))  # wildcards are valid in a glob


def _find_short_name(path: str) -> str | None:
    """Return a component that exists but is absent from its directory's listing, which makes it an 8.3 alias.

    `realpath` expands these only on Windows, and not in a final component that is left unresolved.
    """
    if "~" not in path:
        return None
    for entry in (Path(path), *Path(path).parents):
        name = normalize_name(entry.name)
        exists = _SHORT_NAME_PATTERN.fullmatch(name) and os.path.lexists(entry)
        if exists and name not in map(normalize_name, os.listdir(entry.parent)):
            return entry.name
    return None


def _get_comparison_key(path: str) -> str:
    """Return a key for prefix comparison of whole components. It ignores case, as many file systems do."""
    return normalize_name(path).rstrip(os.sep) + os.sep


def _is_root(path: str) -> bool:
    return os.path.dirname(path) == path


def _is_executable(path: str) -> bool:
    path = get_backing_path(path)
    return os.path.isfile(path) and bool(os.stat(path).st_mode & stat.S_IXUSR)


def _read_file_header(path: str) -> bytes:
    path = get_backing_path(path)
    if not os.path.isfile(path) or not os.access(path, os.R_OK) or is_cloud_placeholder(path):
        return b""
    with open(path, "rb") as file:
        return file.read(4096)


def _describe_non_file(path: str) -> str:
    if is_directory(path):
        return "is a folder. Use list_files."
    return "is not an ordinary file." if path_exists(path) else "does not exist. Use list_files to find it."


def _get_pending_write_paths(context: Context) -> list[str]:
    return [effect.target for plan in context.pending_plans for effect in plan.effects if effect.kind == WRITE]
