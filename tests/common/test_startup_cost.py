"""What a process imports and builds before any tool runs. Each addition slows every start."""

import subprocess
import sys

import pytest

from desktop.agent.tool import build_schemas
from tests.support.app_harness import MODELS

HEAVY_PACKAGES = {
    *("PIL", "PySide6", "asn1crypto", "chardet", "dns", "docx", "formualizer", "genai_prices", "icalendar"),
    *("jsonschema", "lxml", "markdown_it", "mcp", "mmdr", "numpy", "office_oxide", "oxmsg", "pptx", "psutil"),
    *("pydantic_monty", "pygments", "pypdf", "pypdfium2", "python_calamine", "recurring_ical_events", "tantivy"),
    *("tesserocr", "tnefparse", "tomlkit", "typst", "vobject", "watchfiles", "xllamacpp", "xlsxwriter", "ziamath"),
}


def list_imported_modules(source, *arguments):
    report = "import atexit, sys\natexit.register(lambda: print('', *sys.modules, sep='\\n'))\n"
    process = subprocess.run(
        [sys.executable, "-c", report + source, *arguments], input="", capture_output=True, text=True, timeout=150
    )
    assert process.returncode == 0, process.stderr
    return set(process.stdout.splitlines())


@pytest.mark.parametrize("model", MODELS)
def test_one_reply_run_imports_no_heavy_package(cli_harness, model):
    cli_harness.server.enqueue_steps("Hello.")
    modules = list_imported_modules("from desktop.cli import main\nmain()", "run", "Hi", "--model", model)
    assert "desktop.tools.mcp.toolbox" in modules
    assert modules & HEAVY_PACKAGES == set()


def test_creating_the_assistant_imports_no_tool_implementation():
    modules = list_imported_modules("from desktop.application.assistant import Assistant\nAssistant()")
    assert {name for name in modules if name.startswith("desktop.tools.")} == {"desktop.tools.registry"}
    assert modules & {*HEAVY_PACKAGES, "pydantic", "httpx2"} == set()


async def test_schema_of_deferred_tool_is_built_on_first_use(harness, monkeypatch):
    import pydantic

    model_names = []
    create_model = pydantic.create_model
    monkeypatch.setattr(
        pydantic, "create_model", lambda name, /, **fields: model_names.append(name) or create_model(name, **fields)
    )
    await harness.run_turn("Hi", "Hello.")
    assert "read_file" in model_names
    assert {"edit_sheet", "edit_pdf", "replace_in_files"}.isdisjoint(model_names)
    build_schemas(tool for toolbox in harness.assistant.toolboxes for tool in toolbox.tools())
    assert {"edit_sheet", "edit_pdf", "replace_in_files"} <= set(model_names)
