import pytest

from desktop.common.threads import run_in_thread
from desktop.tools.documents.ocr import installation
from desktop.tools.documents.ocr.languages import get_active_languages, get_built_in_model_path
from desktop.tools.documents.reader import extract_document_text
from desktop.ui.pages.settings.tools.scans import ScansPage
from tests.support.app_harness import wait_until
from tests.support.ocr_fixtures import draw_text, encode_image
from tests.support.web_fixtures import FakeResponse, FakeSite
from tests.support.window_driver import open_page


@pytest.fixture
def site(monkeypatch):
    with FakeSite() as site:
        monkeypatch.setattr(installation, "MODEL_BASE_URL", site.url)
        yield site


async def test_a_language_is_added_used_and_removed(harness, site):
    site.add_page("/ara.traineddata", FakeResponse(get_built_in_model_path().read_bytes()))
    async with open_page(harness, ScansPage) as ui:
        await ui.click("Add the language")
        await ui.wait_for_widget("Remove Arabic")
        assert get_active_languages().codes == ("ara", "eng")
        assert "482.75" in await run_in_thread(extract_document_text, encode_image(draw_text()), "a.png")
        await ui.click("Remove Arabic")
        await wait_until(lambda: get_active_languages().codes == ("eng",))


@pytest.mark.parametrize(
    ("response", "expected"),
    [(FakeResponse("<html>Sign in</html>"), "arrived damaged"), (FakeResponse(status=503), "answered 503")],
)
async def test_a_failed_download_adds_no_language(harness, site, response, expected):
    site.add_page("/ara.traineddata", response)
    async with open_page(harness, ScansPage) as ui:
        await ui.click("Add the language")
        await ui.wait_for_text(expected)
    assert get_active_languages().codes == ("eng",)
