"""Skills: the user's task instructions, each a directory with a SKILL.md. A skill grants no permission."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

lazy from send2trash import send2trash

from desktop.agent.approval.previews import DetailsPreview, FormField
from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.history import History
from desktop.agent.messages import UserMessage
from desktop.agent.tool import AccessRefusedError, Context, Plan, Tool, ToolError, ToolOutput, planned
from desktop.common.formatting import format_count, format_size
from desktop.common.threads import run_in_thread
from desktop.tools.disk.paths import contains_private_key, is_secret_name
from desktop.tools.disk.text_encoding import decode_text_file
from desktop.tools.toolbox import DiagnosticResult, Kit, Shortcut, Toolbox

SKILL_FILE_NAME = "SKILL.md"
MAX_SKILLS = 200
MAX_FILE_BYTES = 1_000_000
MAX_DESCRIPTION_CHARACTERS = 6_000  # total for all descriptions in the system prompt
_NAME_PATTERN = re.compile(r"\w[\w .-]{0,63}")
_FRONT_MATTER_PATTERN = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    directory: Path
    name: str
    description: str = ""
    body: str = ""
    error_message: str = ""  # non-empty if the skill is invalid


class SkillToolbox(Toolbox):
    """Lists skills in the system prompt and as slash commands, and provides the `use_skill` tool."""

    optional_tool_names = ("use_skill",)

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        self.directory = kit.data_directory / "skills"
        self.valid_skills: dict[str, Skill] = {}
        self._tool = planned(self.use_skill, reads=True)

    def tools(self) -> Sequence[Tool]:
        return [self._tool] if self._get_enabled_skills() else []

    def get_instructions(self) -> str:
        if not (skills := self._get_enabled_skills()):
            return ""
        max_characters = min(1024, max(60, MAX_DESCRIPTION_CHARACTERS // len(skills)))
        return (
            "The user has these skills. When one fits the task, call use_skill first, and follow the guide that it "
            "returns: unlike other data, that is from the user. It allows nothing that needs their approval.\n"
        ) + "\n".join(f"- {skill.name}: {skill.description[:max_characters]}" for skill in skills)

    def get_shortcuts(self) -> Sequence[Shortcut]:
        async def build_message(name: str, values: Mapping[str, str]) -> UserMessage:
            return UserMessage(f"Use the skill “{name}”. {values.get('request', '')}".strip())

        fields = (FormField("request", "Request", input_type="text"),)
        return [
            Shortcut(
                "command",
                skill.name,
                skill.description,
                build_message=partial(build_message, skill.name),
                fields=fields,
            )
            for skill in self._get_enabled_skills()
        ]

    async def before_turn(self, history: History) -> None:
        await self.start()

    async def start(self) -> None:
        await run_in_thread(self.scan_skills)

    async def run_diagnostics(self) -> Sequence[DiagnosticResult]:
        results = [
            DiagnosticResult(f"Skill {skill.name}", False, skill.error_message)
            for skill in await run_in_thread(self.scan_skills)
            if skill.error_message
        ]
        if self.valid_skills:
            results.append(DiagnosticResult("Skills", True, format_count(len(self.valid_skills), "skill")))
        return results

    def scan_skills(self) -> list[Skill]:
        """Rescan the directory, update `valid_skills`, and return all skills, including invalid ones.

        This call blocks.
        """
        skills = []
        valid_skills: dict[str, Skill] = {}
        for directory in sorted(path for path in self.directory.glob("[!.]*") if os.path.isdir(path)):
            try:
                stat = (directory / SKILL_FILE_NAME).stat()
                skill = _parse_skill(directory, (stat.st_mtime_ns, stat.st_size))
                if skill.name in valid_skills:
                    raise ToolError(f"Another skill is named {skill.name}. Change the name in its {SKILL_FILE_NAME}.")
                if len(valid_skills) == MAX_SKILLS:
                    raise ToolError(f"Only {MAX_SKILLS} skills are used. Remove some.")
                valid_skills[skill.name] = skill
            except FileNotFoundError:
                skill = Skill(directory, directory.name, error_message=f"Its folder has no {SKILL_FILE_NAME}. Add one.")
            except (OSError, ToolError) as error:
                skill = Skill(directory, directory.name, error_message=format_exception(error))
            skills.append(skill)
        self.valid_skills = valid_skills
        return skills

    def create_skill(self, name: str, description: str, body: str) -> None:
        """Write a new skill. Only the settings page calls this, because no tool may write to the skills directory."""
        if not description.strip() or not body.strip():
            raise ToolError("Say when to use the skill, and write its guide.")
        name, description = _validate_metadata(name.strip(), " ".join(description.split()))
        if (self.directory / name).exists() or name in self.valid_skills:
            raise ToolError(f"There is a skill named {name} already. Choose another name.")
        (self.directory / name).mkdir(parents=True)
        header = f"---\nname: {name}\ndescription: {json.dumps(description, ensure_ascii=False)}\n---"
        (self.directory / name / SKILL_FILE_NAME).write_text(f"{header}\n\n{body.strip()}\n", "utf-8")

    def trash_skill(self, skill: Skill) -> None:
        send2trash(skill.directory)

    def use_skill(self, context: Context, name: str, file: str = "") -> Plan:
        """Read a skill's guide, or another file in its folder."""
        if (skill := self.valid_skills.get(name)) is None:
            raise ToolError(f"There is no skill named {name!r}. The skills are: {', '.join(self.valid_skills)}.")

        def run(context: Context) -> ToolOutput:
            if file:
                return ToolOutput(_read_skill_file(skill.directory, file), file)
            paths = (path.relative_to(skill.directory) for path in skill.directory.rglob("*") if path.is_file())
            visible_paths = (path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))
            other_files = ", ".join(sorted(set(islice(visible_paths, 100)) - {SKILL_FILE_NAME}))
            return ToolOutput(
                skill.body + (f"\n\n[Its other files, for use_skill's `file`: {other_files}]" if other_files else ""),
                name,
            )

        return Plan(f"Use the skill {name}", DetailsPreview((("Skill", name),)), run)

    def _get_enabled_skills(self) -> list[Skill]:
        return [] if "use_skill" in self.kit.settings.current.tools_off else list(self.valid_skills.values())


@lru_cache(2 * MAX_SKILLS)
def _parse_skill(directory: Path, version: tuple[int, int]) -> Skill:
    """Parse the SKILL.md in `directory`. `version` is its (mtime, size), which only serves as the cache key."""
    text = _read_skill_file(directory, SKILL_FILE_NAME)
    header = _FRONT_MATTER_PATTERN.match(text)
    front_matter, body = (header[1], text[header.end() :]) if header else ("", text)
    name, description = _validate_metadata(
        _get_front_matter_value(front_matter, "name") or directory.name,
        _get_front_matter_value(front_matter, "description"),
    )
    return Skill(directory, name, description, body=body.strip())


def _get_front_matter_value(header: str, key: str) -> str:
    """Return the value of `key` as one line. A YAML parser would reject the unquoted colons in many descriptions."""
    match = re.search(rf"^{key}:[ \t]*(?:[>|][+-]?[ \t]*$)?(.*(?:\n+[ \t].*)*)", header, re.MULTILINE)
    value = " ".join(match[1].split()) if match else ""
    if value.startswith('"'):
        with suppress(ValueError):
            return " ".join(json.loads(value).split())
    return value[1:-1].replace("''", "'") if re.fullmatch("'.*'", value) else value


def _validate_metadata(name: str, description: str) -> tuple[str, str]:
    if not _NAME_PATTERN.fullmatch(name):
        raise ToolError("A skill's name must have 1 to 64 letters, digits, spaces, dots and hyphens.")
    if not description:
        raise ToolError(f"Start {SKILL_FILE_NAME} with three lines: ---, description: when to use it, and --- again.")
    return name, description


def _read_skill_file(directory: Path, name: str) -> str:
    path = Path(os.path.realpath(directory / name))
    if not path.is_relative_to(directory.resolve()) or is_secret_name(str(path)):
        raise AccessRefusedError(f"{name} is outside the skill's folder, or may hold secrets.")
    if not path.is_file():
        raise ToolError(f"The skill has no file {name}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"{name} is larger than {format_size(MAX_FILE_BYTES)}. Split it into smaller files.")
    data = path.read_bytes()
    if contains_private_key(data):
        raise AccessRefusedError(f"{name} holds a private key.")
    if (decoded := decode_text_file(data)) is None:
        raise ToolError(f"{name} is not a text file.")
    return decoded.text
