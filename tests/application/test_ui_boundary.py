"""import-linter checks imports only, so this checks that the window does not reach the store through attributes."""

import ast
from pathlib import Path

import pytest

import desktop.ui

ASSISTANT_STORE_ATTRIBUTES = {"database", "chats", "grants", "ui_state"}


def find_store_accesses(source):
    attributes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    return [
        ast.unparse(node)
        for node in attributes
        if node.attr == "journal"
        or (node.attr in ASSISTANT_STORE_ATTRIBUTES and ast.unparse(node.value).endswith(("assistant", "kit")))
    ]


@pytest.mark.parametrize(
    "source", ["self.assistant.chats", "assistant.database", "(await assistant.load_tool_services()).journal"]
)
def test_a_store_access_is_detected(source):
    assert find_store_accesses(source) == [source]


def test_the_window_reaches_stored_data_only_through_use_cases():
    paths = list(Path(desktop.ui.__file__).parent.rglob("*.py"))
    assert paths
    accesses = [(path.name, access) for path in paths for access in find_store_accesses(path.read_text("utf-8"))]
    assert accesses == []
