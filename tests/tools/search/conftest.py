import pytest

from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call


@pytest.fixture
def find_documents(harness):
    """Return a function that calls `find_documents` and returns the lines of its result."""

    async def call_tool(query, **arguments):
        turn = await harness.run_tool_calls(build_call("find_documents", query=query, **arguments))
        return turn.results[0].content.splitlines()

    return call_tool


@pytest.fixture
def find_names(find_documents):
    """Return a function that returns the path of each hit, relative to ~/Documents."""

    async def call_tool(query, **arguments):
        lines = await find_documents(query, **arguments)
        return [line.split(" (")[0].removeprefix("~/Documents/") for line in lines if line.startswith("~")]

    return call_tool
