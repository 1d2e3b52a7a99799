"""Runs the examples in the documentation. The script in loop.md and the install scripts are tested elsewhere."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from desktop.settings.file import SettingsFile
from desktop.tools.registry import iter_settings_sections
from tests.support.model_steps import build_call

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(language, pages=PAGES):
    return [text for page in pages for text in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)]


@pytest.mark.parametrize("text", extract_code_blocks("toml"), ids=lambda text: text[:20])
def test_each_example_of_settings_is_valid(tmp_path, text):
    (path := tmp_path / "settings.toml").write_text(text, "utf-8")
    settings = SettingsFile(path, iter_settings_sections).load_settings()
    assert set(tomllib.loads(text)) <= {*vars(settings), *settings.sections}


def test_each_sayso_command_succeeds(cli_harness, keyring, monkeypatch):
    cli_harness.configure_settings(
        providers=cli_harness.settings["providers"] | {"work": cli_harness.settings["providers"]["anthropic"]}
    )
    cli_harness.server.default_step = "Done."
    monkeypatch.chdir(cli_harness.write_file("Documents/notes.txt", "milk").parent)
    chat_id = cli_harness.run_cli("run", "Hello", "--json").events[0]["id"]
    commands = [
        line for text in extract_code_blocks("sh") for line in text.splitlines() if re.search(r"(^|\| )sayso ", line)
    ]
    assert len(commands) > 5
    for command in commands:
        process = cli_harness.run_cli(
            *shlex.split(command.replace("$CHAT", chat_id).partition("sayso ")[2]), stdin="dummy-key\n"
        )
        assert process.returncode == 0, (command, process.stdout, process.stderr)


async def test_the_example_tool_takes_one_file_and_one_line(harness, tmp_path, monkeypatch):
    (tmp_path / "todo.py").write_text(extract_code_blocks("python", [ROOT / "docs" / "extending.md"])[0], "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("desktop.tools.registry.TOOLBOXES", ("todo:Todo",))
    turn = await harness.run_tool_calls(build_call("start_list", name="trip", items=["pack"]))
    assert "+- [ ] pack" in turn.approval_requests[0].format_text()
    assert (harness.documents / "trip.md").read_text() == "- [ ] pack\n"
    assert await harness.undo_latest_turn() == []
    assert not list(harness.documents.iterdir())


async def test_the_editing_example_loads_from_an_entry_point_and_passes_its_test(harness, tmp_path, monkeypatch):
    _, toolbox_source, test_source = extract_code_blocks("python", [ROOT / "docs" / "extending.md"])
    (tmp_path / "sayso_signature.py").write_text(toolbox_source, "utf-8")
    metadata_directory = tmp_path / "sayso_signature-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: sayso-signature\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[sayso.toolboxes]\nsign = sayso_signature:SignatureToolbox\n")
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {}
    exec(test_source, namespace)
    await namespace["test_sign_letter"](harness)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "code", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
