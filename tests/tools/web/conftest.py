import pytest

from tests.support import web_fixtures


@pytest.fixture
def fake_internet(monkeypatch):
    with web_fixtures.run_fake_internet(monkeypatch) as internet:
        yield internet
