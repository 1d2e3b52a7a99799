"""Case-insensitive glob patterns, such as `*.pdf` and `**/*.{jpg,png}`, matched one directory level at a time."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property
from string import ascii_lowercase, digits

from desktop.agent.tool import ToolError

MAX_BRACE_EXPANSIONS = 1000

_WILDCARD_PATTERN = re.compile(r"[*?]|\[.+\]|\{.*,.*\}")
_BRACES_PATTERN = re.compile(r"\{([^{}]*,[^{}]*)\}")
_BRACKETS_PATTERN = re.compile(r"\[([^\[\]]+)\]")

PatternSegments = tuple[str, ...]


class Glob:
    """The pattern segments that remain to be matched in one directory."""

    def __init__(self, alternatives: Iterable[PatternSegments], include_hidden: bool) -> None:
        self.include_hidden = include_hidden
        expanded: set[PatternSegments] = set()
        for segments in alternatives:
            expanded.add(segments)
            if segments[0] == "**":  # it also matches zero directories
                expanded.add(segments[1:])
        self.alternatives = frozenset(expanded)

    @classmethod
    def from_pattern(cls, pattern: str, *, include_hidden: bool) -> Glob:
        """Parse `pattern`. Unless `include_hidden` is set, only a segment that starts with a dot matches a dotfile."""
        return cls(map(_split_segments, _expand_braces(unicodedata.normalize("NFC", pattern))), include_hidden)

    @cached_property
    def name_matcher(self) -> Callable[[str], object]:
        """A predicate for the names in this directory. It is `bool` itself if every name matches."""
        final_segments = [segments[0] for segments in self.alternatives if len(segments) == 1]
        return bool if self.include_hidden and "*" in final_segments else self._compile_matcher(final_segments)

    def enter_directory(self, name: str) -> Glob | None:
        """Return the glob for the subdirectory `name`, or None if nothing inside it can match."""
        remaining_alternatives = frozenset(
            remaining_segments for matcher, remaining_segments in self._transitions if matcher(name)
        )
        if remaining_alternatives and remaining_alternatives not in self._child_cache:
            child_glob = Glob(remaining_alternatives, self.include_hidden)
            self._child_cache[remaining_alternatives] = (
                self if child_glob.alternatives == self.alternatives else child_glob
            )
        return self._child_cache.get(remaining_alternatives)

    def overlaps_path(self, names: Iterable[str]) -> bool:
        """Return whether the path with the components `names` could be a match, or an ancestor or descendant of one."""
        glob: Glob | None = self
        for name in names:
            if glob is None or glob.name_matcher(name):
                break
            glob = glob.enter_directory(name)
        return glob is not None

    @cached_property
    def _child_cache(self) -> dict[frozenset[PatternSegments], Glob]:
        return {}

    @cached_property
    def _transitions(self) -> list[tuple[Callable[[str], object], PatternSegments]]:
        return [
            (self._compile_matcher(segments[:1]), segments if segments[0] == "**" else segments[1:])
            for segments in self.alternatives
            if len(segments) > 1
        ]

    def _compile_matcher(self, segments: Iterable[str]) -> Callable[[str], object]:
        # Brackets are more common in file names than as character classes, so they also match literally.
        variants: set[str] = set()
        for segment in segments:
            variants.add(_BRACKETS_PATTERN.sub(_escape_bracketed_word, segment))
            variants.add(segment.replace("[", "[[]"))
        expressions = []
        for variant in variants:
            dotfile_guard = "" if self.include_hidden or variant[0] == "." else r"(?!\.)"
            expressions.append(dotfile_guard + fnmatch.translate(variant))
        match = re.compile("|".join(expressions) or "(?!)", re.IGNORECASE).match
        return lambda name: match(name if name.isascii() else unicodedata.normalize("NFC", name))


def is_glob_pattern(text: str) -> bool:
    return bool(_WILDCARD_PATTERN.search(text))


def _escape_bracketed_word(brackets: re.Match[str]) -> str:
    """Escape a bracketed word or year, because as a character class `*[draft]*` would match nearly every name.

    `[abc]` and `[0-9]` remain character classes.
    """
    is_sequence = brackets[1].lower() in ascii_lowercase or brackets[1] in digits
    is_word = re.match(r"(?!!).*([^\W\d_]{3}|\d{4})", brackets[1]) and not is_sequence
    return f"[[]{brackets[1]}]" if is_word else brackets[0]


def _expand_braces(pattern: str) -> list[str]:
    expanded_patterns: list[str] = []
    pending_patterns = [pattern]
    while pending_patterns:
        pattern = pending_patterns.pop()
        if braces := _BRACES_PATTERN.search(pattern):
            pending_patterns += [
                pattern[: braces.start()] + choice.strip() + pattern[braces.end() :] for choice in braces[1].split(",")
            ]
        else:
            expanded_patterns.append(pattern)
        if len(expanded_patterns) + len(pending_patterns) > MAX_BRACE_EXPANSIONS:
            raise ToolError(
                f"The braces stand for more than {MAX_BRACE_EXPANSIONS:,} patterns. Use * or fewer choices."
            )
    return expanded_patterns


def _split_segments(pattern: str) -> PatternSegments:
    segments: list[str] = []
    for segment in pattern.replace(os.sep, "/").split("/"):
        if segment == "..":
            raise ToolError("A pattern cannot hold '..'. Start from the folder above instead.")
        if segment.startswith("**") and segments[-1:] != ["**"]:
            segments.append("**")
        if segment != "." and (segment.strip("*") or segment == "*"):
            segments.append(segment.replace("**", "*"))
    return (*segments, "*") if segments[-1:] in ([], ["**"]) else tuple(segments)
