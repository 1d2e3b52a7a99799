"""Behavior that depends on the operating system, and one use of each native library."""

import os

import pytest

from desktop.application.diagnostics import run_diagnostics
from desktop.tools.shell.process import ConsoleDecoder
from tests.support.model_steps import build_call
from tests.support.native_library_calls import prepare_native_library_calls

windows_only = pytest.mark.platforms("win32")


async def run_tool(harness, tool_name, **arguments):
    (result,) = (await harness.run_tool_calls(build_call(tool_name, **arguments))).results
    return result.content


async def test_a_pattern_may_use_the_native_separator(harness):
    path = harness.write_file("Documents/sub/a.txt", "old")
    pattern = os.path.join("sub", "*.txt")
    assert "a.txt" in await run_tool(harness, "list_files", path=".", pattern=pattern)
    await run_tool(harness, "replace_in_files", path=".", old_text="old", new_text="new", pattern=pattern)
    assert path.read_text() == "new"


async def test_hard_links_are_not_duplicates(harness):
    os.link(harness.write_file("Documents/a.txt", "same"), harness.documents / "b.txt")
    assert "No two files are the same." in await run_tool(harness, "find_duplicates", path=".")


@windows_only
@pytest.mark.parametrize("path", ["what?.txt", "a*b/c.txt"])
async def test_a_wildcard_in_a_new_path_is_rejected_before_approval(harness, path):
    turn = await harness.run_tool_calls(build_call("write_file", path=path, content="text"))
    assert not turn.approval_requests
    assert "not a valid path on Windows" in turn.results[0].content


@windows_only
async def test_the_output_of_cmd_exe_is_decoded(harness):
    harness.configure_settings(shell={"unsandboxed": True})
    assert "café\n" in await run_tool(harness, "run_shell", command="echo café")


def test_console_output_may_mix_utf_8_and_the_oem_code_page():
    decoder = ConsoleDecoder("cp850")
    data = "café\r\n".encode("cp850") + "日本\r\n".encode() + "Größe".encode("cp850")
    text = "".join(decoder.decode(bytes([byte])) for byte in data) + decoder.decode(b"", final=True)
    assert text == "café\n日本\nGröße"


def test_redirected_stderr_is_utf_8(cli_harness, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "é日本" in cli_harness.run_cli("é日本").stderr


@pytest.mark.platforms("win32", "darwin")
async def test_the_absence_of_a_sandbox_is_not_a_failure(harness):
    (result,) = [result for result in await run_diagnostics(harness.assistant) if result.subject == "Shell sandbox"]
    assert result.is_ok


@pytest.mark.full
async def test_the_tools_with_native_libraries_work(harness):
    for expected, call in prepare_native_library_calls(harness.documents):
        (result,) = (await harness.run_tool_calls(call)).results
        assert expected in result.content and result.status == "done", result.content
