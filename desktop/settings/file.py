"""Reading settings.toml, and changing it in a way that keeps the user's comments."""

import dataclasses
import os
import re
import threading
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy import tomlkit

from desktop.settings.errors import InvalidSettingError
from desktop.settings.schema import Settings
from desktop.settings.section import SectionSource
from desktop.settings.validation import find_line_number, validate_table


class SettingsError(Exception):
    """The settings file cannot be used. The message is user-facing and gives the path, line and cause."""


class SettingsFile:
    """The settings file at `path`. `iter_sections` supplies the tables that capabilities declare."""

    def __init__(self, path: Path, iter_sections: SectionSource = lambda key: ()) -> None:
        self.path = path
        self._iter_sections = iter_sections
        self.current = Settings()  # the most recent valid settings
        self._text = ""
        self._load_lock = threading.Lock()
        self._update_lock = threading.Lock()  # separate, so that loading never waits for an update's fsync

    def load_settings(self) -> Settings:
        """Reload the file if it has changed. Raise SettingsError if it is invalid, without modifying it."""
        with self._load_lock:
            if (text := self._read_text()) != self._text:
                self.current = self._parse_settings(text)
                self._text = text
            return self.current

    def update_settings(self, changes: Mapping[tuple[str, ...], Any]) -> Settings:
        """Set each key, given as its path of names, or remove it where the value is None. Any thread may call this."""
        with self._update_lock:
            return self._write_changes(changes)

    def _write_changes(self, changes: Mapping[tuple[str, ...], Any]) -> Settings:
        self.load_settings()
        text = self._text
        # WORKAROUND: reparse after each change, because tomlkit loses track of tables that are not contiguous.
        for path, value in changes.items():
            document = tomlkit.parse(text)
            expected = tomllib.loads(text)
            _set_nested_value(document, path, value)
            _set_nested_value(expected, path, tomlkit.item(value).unwrap() if value is not None else None)
            text = tomlkit.dumps(document)
            if not _is_equivalent_toml(text, expected):
                name = ".".join(path)
                raise SettingsError(f"Sayso cannot set {name} in {self.path} as it is laid out. Set it there by hand.")
        self._parse_settings(text, is_saved=False)
        target_path = self.path.resolve()  # the file may be a symlink into the user's dotfiles
        target_path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target_path.with_name(f".{target_path.name}.{os.getpid()}")
        with temporary_path.open("wb") as file:
            if target_path.exists():
                temporary_path.chmod(target_path.stat().st_mode)
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
        return self.load_settings()

    def _read_text(self) -> str:
        try:
            return self.path.read_bytes().decode("utf-8-sig")
        except FileNotFoundError:
            return ""
        except UnicodeDecodeError as error:
            line_number = error.object.count(b"\n", 0, error.start) + 1
            raise SettingsError(
                f"{self.path}, line {line_number}: this is not UTF-8. Save the file as UTF-8."
            ) from None
        except OSError as error:
            raise SettingsError(f"{self.path} cannot be read: {error.strerror}.") from None

    def _parse_settings(self, text: str, is_saved: bool = True) -> Settings:
        try:
            settings = self._build_settings(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            line_number = min(error.lineno, text.removesuffix("\n").count("\n") + 1)  # lineno can be past the last line
            hint = " Write a Windows path in 'single quotes'." if re.search(r'"[A-Za-z]:\\', text) else ""
            raise SettingsError(f"{self.path}, line {line_number}: {error.msg}.{hint}") from None
        except RecursionError:
            raise SettingsError(f"{self.path} has lists or tables nested far too deeply. Flatten them.") from None
        except InvalidSettingError as error:
            location = f"{self.path}, line {find_line_number(error.key, text)}: " if is_saved else ""
            raise SettingsError(f"{location}{error}.") from None
        except ValueError:
            raise SettingsError(f"{self.path} holds a number that is far too long. Shorten it.") from None
        return settings

    def _build_settings(self, table: dict[str, Any]) -> Settings:
        core_types = {field.name: field.type for field in dataclasses.fields(Settings) if field.name != "sections"}
        section_types: dict[str, Any] = {}
        for key in table.keys() - core_types.keys():
            for section in self._iter_sections(key):  # an unknown key collects every name, for its error message
                section_types.setdefault(section.name, section.value_type)
                if section.name == key:
                    break
        values = validate_table(core_types | section_types, table)
        sections = {name: values.pop(name) for name in section_types if name in values}
        return Settings(**values, sections=sections)


def _set_nested_value(table: Any, path: tuple[str, ...], value: Any) -> None:
    """Set the key at `path` in `table`, creating intermediate tables, or remove it if `value` is None."""
    key, *nested_keys = path
    if nested_keys and key in table:
        _set_nested_value(table[key], tuple(nested_keys), value)
    elif value is None:
        table.pop(key, None)
    else:
        for name in reversed(nested_keys):
            value = {name: value}
        table[key] = value


def _is_equivalent_toml(text: str, expected: dict[str, Any]) -> bool:
    """Return True if `text` parses to `expected`.

    This can be False because a table that tomlkit inserts among dotted keys absorbs the lines after it.
    """
    try:
        return _drop_empty_tables(tomllib.loads(text)) == _drop_empty_tables(expected)
    except tomllib.TOMLDecodeError:
        return False


def _drop_empty_tables(table: dict[str, Any]) -> dict[str, Any]:
    """Return `table` without its empty tables, which tomlkit may or may not write."""
    pruned = {key: _drop_empty_tables(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in pruned.items() if value != {}}
