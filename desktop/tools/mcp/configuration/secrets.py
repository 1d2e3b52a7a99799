"""Detects secrets in a server's configuration and replaces them with keyring placeholders."""

import re
from collections.abc import Mapping, Sequence

from desktop.tools.mcp.settings import PLACEHOLDER_PATTERN

_SECRET_WORDS_PATTERN = (
    r"keys?|token|secrets?|pass(?:words?|wd|phrase)?|pwd|auth(?:orization)?|bearer|credentials?|cookie|session"
    r"|(?<![a-z])pat"
)
SECRET_NAME_PATTERN = re.compile(rf"(?:{_SECRET_WORDS_PATTERN})(?![a-z])|webhook|dsn", re.IGNORECASE)
_SECRET_FLAG_PATTERN = re.compile(rf"--?[\w-]{{0,40}}(?:{_SECRET_WORDS_PATTERN})", re.IGNORECASE)
_RANDOM_TOKEN_PATTERN = r"(?=[\w-]{0,99}\d)(?=[\w-]{0,99}[a-zA-Z])"
_INLINE_SECRET_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # Match the whole value, because a password may contain a space or a semicolon.
        rf"^(?P<name>{_SECRET_FLAG_PATTERN.pattern})=(?P<value>.+)",
        r"://[^/\s:@]*:(?P<value>[^/\s]+)@",
        rf"""(?<![\w{{-])(?P<name>[\w-]{{0,40}}(?:{_SECRET_WORDS_PATTERN}))\\?"?(?:=|: ?)\\?"?(?:(?:bearer|basic) )?+"""
        r"""(?P<value>[^\s&;"'\\]+)""",
        r"(?<![\w-])(?P<value>(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|ntn_|hf_|AIza)[\w-]{16,})",
        rf"^https?://\S*/(?P<value>{_RANDOM_TOKEN_PATTERN}[\w=-]{{32,}})",
    )
]


class SecretExtractor:
    """Replaces secrets with `${key:NAME}` placeholders and collects them by name in `values`."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}

    def extract_from_mapping(self, mapping: Mapping[str, str]) -> dict[str, str]:
        """Extract secrets from environment variables or headers. An ambiguous value is treated as a secret."""

        def is_secret(name: str, value: str) -> bool:
            looks_random = not re.match(r"[/~.]|\w:\\", value) and re.search(
                rf"(?<![\w-]){_RANDOM_TOKEN_PATTERN}[\w-]{{20}}", value
            )
            return bool(
                SECRET_NAME_PATTERN.search(name)
                or looks_random
                or any(pattern.search(value) for pattern in _INLINE_SECRET_PATTERNS)
            )

        return {
            name: self._replace_with_placeholder(name, value) if is_secret(name, value) else value
            for name, value in mapping.items()
        }

    def extract_from_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Extract secrets from `headers`. A bearer token is removed and stored under the name ""."""
        remaining_headers = dict(headers)
        for name, value in headers.items():
            if name.lower() == "authorization" and value.lower().startswith("bearer ") and "${" not in value:
                self.values[""] = remaining_headers.pop(name)[len("bearer ") :].strip()
        return self.extract_from_mapping(remaining_headers)

    def extract_from_arguments(self, arguments: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            self._replace_with_placeholder(flag, argument)
            if _SECRET_FLAG_PATTERN.fullmatch(flag) and not argument.startswith("-")
            else self.extract_from_text(argument)
            for flag, argument in zip(["", *arguments], arguments, strict=False)
        )

    def extract_from_text(self, text: str) -> str:
        def replace_match(match: re.Match[str]) -> str:
            prefix = text[match.start() : match.start("value")]
            suffix = text[match.end("value") : match.end()]
            return (
                prefix
                + self._replace_with_placeholder(match.groupdict().get("name") or "secret", match["value"])
                + suffix
            )

        for pattern in _INLINE_SECRET_PATTERNS:
            text = pattern.sub(replace_match, text)
        return text

    def _replace_with_placeholder(self, name: str, value: str) -> str:
        if not value or value.startswith("${") or PLACEHOLDER_PATTERN.search(value):
            return value
        name = re.sub(r"[^\w.-]", "_", name.lstrip("-")) or "secret"
        while self.values.setdefault(name, value) != value:
            name += f"-{len(self.values) + 1}"
        return f"${{key:{name}}}"
