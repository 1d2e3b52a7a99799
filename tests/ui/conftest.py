import pytest

from tests.support.window_driver import open_window


@pytest.fixture
async def ui(harness):
    """A WindowDriver for an open main window."""
    async with open_window(harness) as driver:
        yield driver
