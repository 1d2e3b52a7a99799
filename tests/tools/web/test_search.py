import pytest

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.messages import Link
from desktop.settings.file import SettingsError
from desktop.tools.web import search
from desktop.tools.web.settings import WEB_SECTION
from desktop.tools.web.toolbox import WebToolbox
from tests.support.app_harness import DENY
from tests.support.model_steps import build_call
from tests.support.web_fixtures import (
    DUMMY_SEARCH_KEY,
    FakeResponse,
    FakeSearchService,
    FakeSite,
    build_article_html,
    build_json_response,
    build_redirect,
)


@pytest.fixture
def service(request, harness):
    with FakeSearchService(getattr(request, "param", "searxng")) as service:
        service.configure_harness(harness)
        yield service


async def run_search(harness, query="ferry"):
    return (await harness.run_tool_calls(build_call("web_search", query=query))).results[0]


async def test_there_is_no_search_until_a_service_is_chosen(harness):
    await harness.run_turn("Hello.", "Hello.")
    assert "web_search" not in (tools := harness.server.requests[-1].tools)
    assert "web_fetch" in tools


@pytest.mark.parametrize("service", ["tavily", "brave", "searxng"], indirect=True)
async def test_each_service_returns_hits_with_links(harness, service):
    assert "Nothing was found" in (await run_search(harness)).content
    service.hits = [("Fares &amp; times", "https://example.org/f", "From\n4 €"), ("Trick", "javascript:x", None)]
    result = await run_search(harness, "Fähre & 東京 #1")
    assert result.content == "1. Fares & times\nhttps://example.org/f\nFrom 4 €"
    assert not result.is_private
    assert result.links == (Link("https://example.org/f", "Fares & times"),)
    assert service.queries[-1] == "Fähre & 東京 #1"
    assert DUMMY_SEARCH_KEY not in harness.server.requests[-1].text


@pytest.mark.parametrize("service", ["tavily", "brave"], indirect=True)
@pytest.mark.parametrize("key", ["wrong-key", "wrong-key\nmore", ""])
async def test_a_bad_key_says_how_to_set_it_and_is_never_quoted(harness, service, keyring, key):
    harness.assistant.secret_store.store_in_memory(f"web/{service.kind}", key)
    result = await run_search(harness)
    assert f"sayso key set web/{service.kind}" in result.content
    assert "wrong-key" not in result.content


@pytest.mark.parametrize("service", ["brave"], indirect=True)
async def test_a_redirect_does_not_leak_the_api_key(harness, service):
    with FakeSite() as other_site:
        service.add_page("/res/v1/web/search", build_redirect(other_site.url))
        assert (await run_search(harness)).is_error
        assert not other_site.requests


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (FakeResponse(status=403), "search.formats"),
        (FakeResponse(status=502), "Try again later"),
        (FakeResponse("<html>A router's login page</html>"), "Check its address"),
        (build_json_response({"results": [1]}), "Check its address"),
        (
            build_json_response({"results": [], "unresponsive_engines": [["one", "timeout"]]}),
            "no answer from its search engines",
        ),
    ],
)
async def test_a_failing_service_is_explained_to_the_model_and_by_doctor(harness, service, response, expected):
    service.add_page("/search", response)
    assert expected in (await run_search(harness)).content
    (diagnostic,) = await (await harness.assistant.get_toolbox(WebToolbox)).run_diagnostics()
    assert not diagnostic.is_ok
    assert expected in diagnostic.message


async def test_a_rate_limited_request_is_retried_twice(harness, service, monkeypatch):
    monkeypatch.setattr(search, "RETRY_DELAYS_SECONDS", (0, 0))
    service.add_page(
        "/search", lambda request: build_json_response({"results": []}, 200 if len(service.requests) == 3 else 429)
    )
    assert (await run_search(harness)).status == "done"
    assert "limit on searches" in (await run_search(harness)).content
    assert len(service.requests) == 6


async def test_after_private_data_a_search_asks_and_allowing_it_covers_only_the_exact_hits(
    harness, service, fake_internet
):
    harness.write_file("Documents/pay.txt", "51,000")
    service.hits = [("Rates", url := fake_internet.public.add_page("/rates", build_article_html("Two per cent.")), "")]
    await harness.run_tool_calls(build_call("read_file", path="pay.txt"))
    turn = await harness.run_tool_calls(build_call("web_search", query="is 51,000 good pay"), DENY)
    assert "is 51,000 good pay" in turn.approval_requests[0].format_text()
    assert not service.requests
    await harness.run_tool_calls(build_call("web_search", query="rates"), ApprovalResponse("approve", scope="chat"))
    assert not (
        await harness.run_tool_calls([build_call("web_search", query="more rates"), build_call("web_fetch", url=url)])
    ).approval_requests
    assert (await harness.run_tool_calls(build_call("web_fetch", url=f"{url}?51000"), DENY)).approval_requests
    assert len(fake_internet.public.requests) == 1


@pytest.mark.parametrize("web_settings", [{"search": "searxng"}, {"base_url": "host:80"}, {"renderer": "tavily"}])
async def test_invalid_settings_are_reported(harness, web_settings):
    assert harness.assistant.settings.current.get_section(WEB_SECTION).search == ""
    with pytest.raises(SettingsError, match=r"web\.(base_url|renderer)"):
        harness.configure_settings(web=web_settings)


def test_the_command_searches_fetches_and_calculates_with_nothing_on_standard_error(cli_harness):
    with FakeSearchService("searxng") as service:
        service.hits = [("Fares", url := service.add_page("/fares", build_article_html("A ticket is 4 euros.")), "")]
        cli_harness.configure_settings(web={"search": "searxng", "base_url": service.url})
        calls = [
            build_call("web_search", query="fares"),
            build_call("web_fetch", url=url),
            build_call("run_python", code="4 * 3"),
        ]
        cli_harness.server.enqueue_steps(calls, "Done.")
        process = cli_harness.run_cli("run", f"Read {url}", "--json")
    search_output, page_output, script_output = (
        event["content"] for event in process.events if event["type"] == "tool_result"
    )
    assert url in search_output
    assert "A ticket is 4 euros." in page_output
    assert script_output == "12"
    assert (process.returncode, process.stderr) == (0, "")
