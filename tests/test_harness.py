"""A wait that times out must report what it was waiting for."""

import pytest
from PySide6.QtWidgets import QWidget

from tests.support import app_harness
from tests.support.window_driver import drive_widget


@pytest.fixture(autouse=True)
def zero_timeout(monkeypatch):
    monkeypatch.setattr(app_harness, "WAIT_TIMEOUT_SECONDS", 0)


async def test_wait_until_reports_the_source_line_of_its_condition():
    pending_rows = []
    with pytest.raises(TimeoutError, match=r"lambda: pending_rows.*test_harness\.py:\d+"):
        await app_harness.wait_until(lambda: pending_rows)


@pytest.mark.parametrize("method_name", ["wait_for_widget", "wait_for_text", "click"])
async def test_window_driver_reports_the_missing_name_or_text(method_name):
    async with drive_widget(QWidget()) as driver:
        with pytest.raises(TimeoutError, match="'Approve'"):
            await getattr(driver, method_name)("Approve")
