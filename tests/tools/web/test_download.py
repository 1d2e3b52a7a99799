"""The `download_file` tool."""

from tests.support.app_harness import APPROVE, DENY
from tests.support.documents_fixtures import build_pdf
from tests.support.output_fixtures import run_tool
from tests.support.web_fixtures import FakeResponse, build_redirect


async def test_a_download_makes_no_request_before_approval_and_can_be_undone(harness, fake_internet):
    url = fake_internet.public.add_page("/bill.pdf", FakeResponse(build_pdf("Bill"), "application/pdf"))
    await run_tool(harness, "download_file", DENY, url=url, path="bills/")
    assert fake_internet.dns_queries == fake_internet.public.requests == []
    turn = await run_tool(harness, "download_file", url=url, path="bills/")
    assert len(turn.approval_requests) == 1 and url in turn.card_text
    assert (harness.documents / "bills/bill.pdf").read_bytes() == build_pdf("Bill")
    assert "exists already" in (await run_tool(harness, "download_file", url=url, path="bills/")).text
    assert await harness.undo_latest_turn() == [] and not list(harness.documents.iterdir())


async def test_an_error_page_or_a_redirect_to_a_private_address_is_not_saved(harness, fake_internet):
    pages = {
        "HTTP 404": FakeResponse(status=404),
        "sent text/html": FakeResponse("<html>Log in</html>"),
        "private": build_redirect(fake_internet.private.add_page("/a.pdf", FakeResponse(build_pdf("Secret")))),
    }
    for expected, page in pages.items():
        turn = await run_tool(harness, "download_file", url=fake_internet.public.add_page("/a", page), path="a.pdf")
        assert expected in turn.text
    assert fake_internet.private.requests == [] and not list(harness.documents.iterdir())


async def test_a_program_under_an_ordinary_name_needs_a_second_approval(harness, fake_internet):
    url = fake_internet.public.add_page("/notes", FakeResponse("#!/bin/sh\n"))
    turn = await run_tool(harness, "download_file", [APPROVE, DENY], url=url, path="notes")
    assert "turned out to be a program" in turn.card_text and not list(harness.documents.iterdir())


async def test_switching_off_web_fetch_switches_off_downloads(harness, fake_internet):
    harness.configure_settings(tools_off=["web_fetch"])
    turn = await run_tool(harness, "download_file", url=fake_internet.public.add_page("/a", "Hello"), path="a.html")
    assert not turn.approval_requests and fake_internet.public.requests == []
