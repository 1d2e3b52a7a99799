import gzip
import io
import itertools
import ssl

import pytest
import trustme
from PIL import Image

from desktop.agent.approval.requests import ApprovalResponse
from desktop.agent.messages import Attachment, UserMessage
from desktop.tools.web import http_client
from tests.support.app_harness import APPROVE, DENY, wait_until
from tests.support.model_steps import build_call
from tests.support.web_fixtures import (
    FAKE_PUBLIC_ADDRESS,
    FILLER_TEXT,
    FakeResponse,
    FakeSearchService,
    FakeSite,
    build_article_html,
    build_redirect,
    build_text_pdf,
)

SCRIPT_ONLY_PAGE = "<html><body><div id='app'></div><script src='/app.js'></script></body></html>"
PRIVATE_MESSAGE = UserMessage("Look into this.", (Attachment("pay.txt", text="salary 51,000"),))


async def run_fetch(harness, url, message="Look it up.", answer=APPROVE):
    turn = await harness.run_turn(message, build_call("web_fetch", url=url), "Done.", answer=answer)
    (turn.result,) = turn.results
    return turn


@pytest.mark.parametrize("tag", ["article", "main", "div"])
async def test_fetch_returns_main_text_with_absolute_links(harness, fake_internet, tag):
    page = build_article_html('See the <a href="fares">fares</a>.', "Ferries").replace("article>", f"{tag}>")
    turn = await run_fetch(harness, url := fake_internet.public.add_page("/a/b", page))
    text = turn.result.content
    assert text.startswith(f"Ferries\n{url}\n")
    assert f"({fake_internet.public.url}/a/fares)" in text
    assert not any(boilerplate in text for boilerplate in ("Menu item", "tracker", "Cookie policy"))
    assert not turn.approval_requests
    assert not harness.session.history.get_taint_state().has_private_data
    assert fake_internet.public.requests[0].headers["host"] == f"example.org:{fake_internet.public.server_port}"


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (FakeResponse(build_text_pdf("Fares rise in May"), "application/octet-stream"), "Fares rise in May"),
        (FakeResponse('{"fare": 4}', "application/json"), '{"fare": 4}'),
        (FakeResponse("<html> is a tag", "text/plain"), "<html> is a tag"),
        (FakeResponse("<p>Open at nine.</p>"), "Open at nine."),
        (
            FakeResponse(build_article_html("Café “Noël”").encode("cp1252"), "text/html; charset=ISO-8859-1"),
            "Café “Noël”",
        ),
        (FakeResponse("<meta charset=shift_jis><p>東京の天気</p>".encode("shift_jis"), "text/html"), "東京の天気"),
        (FakeResponse("<meta charset='iso-8859-2'><p>Żółć łąka</p>".encode("iso-8859-2"), "text/html"), "Żółć łąka"),
        (
            FakeResponse(f"<div>{'<p>The fares rise in May.</p>' * 80}</div><article>{'Also read. ' * 25}</article>"),
            "fares",
        ),
        (FakeResponse(build_article_html("Grüße").encode(), "text/html; charset=nonsense"), "Grüße"),
        (FakeResponse(gzip.compress(b"<p>Packed</p>"), headers={"Content-Encoding": "gzip"}), "Packed"),
        (FakeResponse("<div>" * 5000 + "Deep down" + "</div>" * 5000), "Deep down"),
        (FakeResponse("<table>" + "".join(f"<tr><td>r{n}<td>{n}" for n in range(8000))), "| r7999 | 7999 |"),
        (FakeResponse(build_article_html("Привет, мир. " * 5).encode().replace(b"Cookie", b"\xd0")), "Привет, мир."),
        (FakeResponse(build_article_html("Le café est très chaud à Noël").encode("cp1252")), "très chaud à Noël"),
        (FakeResponse("<p>Größe</p>".encode("utf-8-sig"), "text/html; charset=iso-8859-1"), "Größe"),
        (FakeResponse("<!doctype html><title>Ferries</title><main><p>No body tag</p></main>"), "No body tag"),
        (FakeResponse("<html><body><p>A banner</p></body></html><p>After the end</p>"), "After the end"),
        (FakeResponse(f"<main hidden>{FILLER_TEXT * 3}</main><div>Beside a hidden part</div>"), "Beside a hidden part"),
        (FakeResponse("<p>A claim<a href='#note-1'>[1]</a>.</p>"), "A claim[1]."),
        (FakeResponse("<meta http-equiv=Refresh content='0; URL=//a.example/new'>"), "is at: http://a.example/new]"),
        (FakeResponse("<frameset><frame src='//a.example/text'></frameset>"), "is at: http://a.example/text]"),
        (FakeResponse(""), "There is no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_formats_encodings_and_malformed_html_are_read(harness, fake_internet, response, expected):
    result = (await run_fetch(harness, fake_internet.public.add_page("/it", response))).result
    assert result.status == "done"
    assert expected in result.content + result.overflow_content


async def test_a_page_without_a_main_element_loses_only_boilerplate(harness, fake_internet):
    links = "".join(f"<li><a href='/{n}'>Department {n}</a></li>" for n in range(5))
    page = f"""<div id="cookie-banner">We use cookies. <button>Accept</button></div><div><ul>{links}</ul></div>
    <div class="has-sidebar"><h1>Kettle</h1><span class="price">£24.99</span><div class="stock">Out of stock</div>
    <p>{FILLER_TEXT * 3}</p><ol start="4"><li>Fill it</li></ol><ul>{links.replace("Department", "Manual")}</ul>
    <div class="sidebar">Open 9 to 5</div><ul class="footer-links">{links}</ul></div>"""
    text = (await run_fetch(harness, fake_internet.public.add_page("/kettle", page))).result.content
    assert all(fact in text for fact in ("Kettle", "£24.99", "Out of stock", "4. Fill it", "Manual 4", "Open 9 to 5"))
    assert "Department" not in text
    assert "cookies" not in text
    assert (
        "Department 4"
        in (await run_fetch(harness, fake_internet.public.add_page("/index", f"<nav>{links}</nav>"))).result.content
    )


async def test_an_image_is_shown_to_the_model(harness, fake_internet):
    Image.new("RGB", (20, 20), "red").save(image_buffer := io.BytesIO(), "PNG")
    assert (
        await run_fetch(
            harness, fake_internet.public.add_page("/p", FakeResponse(image_buffer.getvalue(), "image/png"))
        )
    ).result.images


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0177.0.0.1", "0x7f.1", "[::ffff:127.0.0.1]"])
async def test_a_local_url_from_the_model_is_refused_without_approval_or_traffic(harness, fake_internet, host):
    turn = await run_fetch(harness, f"http://{host}:{fake_internet.private.server_port}/", PRIVATE_MESSAGE)
    assert turn.result.status == "refused"
    assert not turn.approval_requests
    assert not fake_internet.private.requests
    assert not fake_internet.dns_queries


@pytest.mark.parametrize("dns_answers", [["127.0.0.1"], [FAKE_PUBLIC_ADDRESS, "127.0.0.1"], ["::ffff:127.0.0.1"]])
async def test_a_hostname_that_resolves_to_a_local_address_is_refused(harness, fake_internet, dns_answers):
    fake_internet.dns_records["inside.example.org"] = dns_answers
    turn = await run_fetch(harness, f"http://inside.example.org:{fake_internet.private.server_port}/")
    assert turn.result.status == "refused"
    assert not fake_internet.private.requests


@pytest.mark.parametrize("is_user_provided", [False, True])
async def test_dns_rebinding_is_prevented(harness, fake_internet, is_user_provided):
    dns_answers = itertools.chain([[FAKE_PUBLIC_ADDRESS]], itertools.repeat(["127.0.0.1"]))
    fake_internet.dns_records["example.org"] = lambda: next(dns_answers)
    fake_internet.public.add_page("/b", build_article_html("Still outside."))
    url = fake_internet.public.add_page("/a", build_redirect("/b"))
    assert "Still outside." in (await run_fetch(harness, url, url if is_user_provided else "Look.")).result.content
    assert fake_internet.dns_queries == ["example.org"]


@pytest.mark.parametrize("site_name", ["public", "private"])
async def test_a_redirect_to_another_local_endpoint_is_refused(harness, fake_internet, site_name):
    with FakeSite() as other_site:
        url = getattr(fake_internet, site_name).add_page("/go", build_redirect(other_site.add_page("/admin", "secret")))
        assert (await run_fetch(harness, url, f"Read {url}")).result.status == "refused"
        assert not other_site.requests


async def test_only_the_local_url_that_the_user_typed_is_fetched(harness, fake_internet):
    fake_internet.private.add_page("/wiki/", build_article_html("Lunch is at noon."))
    url = fake_internet.private.add_page("/wiki", build_redirect("/wiki/"))
    turn = await run_fetch(harness, url, UserMessage(f"What does {url}, say?", PRIVATE_MESSAGE.attachments))
    assert "Lunch is at noon." in turn.result.content
    assert not turn.approval_requests
    assert (await run_fetch(harness, fake_internet.private.url + "/admin")).result.status == "refused"


async def test_after_private_data_no_request_or_dns_query_precedes_approval(harness, fake_internet):
    url = fake_internet.public.add_page("/", build_article_html("Hello.")) + "?pay=51000"
    turn = await run_fetch(harness, url, PRIVATE_MESSAGE, DENY)
    assert url in turn.approval_requests[0].format_text()
    assert turn.approval_requests[0].scopes == ("once",)
    assert not fake_internet.dns_queries
    assert not fake_internet.public.requests
    turn = await run_fetch(
        harness, url, answer=[ApprovalResponse("edit", values={"url": fake_internet.public.url}), APPROVE]
    )
    assert "Hello." in turn.result.content
    assert [request.query for request in fake_internet.public.requests] == [{}]


async def test_a_cookie_lasts_through_redirects_but_not_to_the_next_fetch(harness, fake_internet):
    fake_internet.public.add_page("/in", lambda request: f"<p>Got {request.headers['cookie']}</p>")
    first_turn = await run_fetch(
        harness, fake_internet.public.add_page("/", build_redirect("/in", **{"Set-Cookie": "seen=1"}))
    )
    assert "Got seen=1" in first_turn.result.content
    assert "Got None" in (await run_fetch(harness, fake_internet.public.url + "/in")).result.content


async def test_the_next_address_is_tried_when_one_does_not_answer(harness, fake_internet):
    fake_internet.dns_records["localhost"] = [FAKE_PUBLIC_ADDRESS, "127.0.0.1"]
    url = fake_internet.private.add_page("/", "<p>Second</p>").replace("127.0.0.1", "localhost")
    assert "Second" in (await run_fetch(harness, url, url)).result.content


@pytest.mark.parametrize(("name", "expected"), [("example.org", "Safe"), ("other.example", "certificate")])
async def test_a_certificate_is_checked_against_the_name(harness, fake_internet, monkeypatch, name, expected):
    authority = trustme.CA()
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert(name).configure_cert(server_context)
    authority.configure_trust(client_context)
    monkeypatch.setattr(http_client, "get_ssl_context", lambda: client_context)
    with FakeSite(FAKE_PUBLIC_ADDRESS, "example.org", server_context) as site:
        assert expected in (await run_fetch(harness, site.add_page("/", "<p>Safe</p>"))).result.content


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (FakeResponse(status=404), "HTTP 404"),
        (FakeResponse(status=403), "choose a renderer"),
        (FakeResponse(SCRIPT_ONLY_PAGE), "without its scripts"),
        (build_redirect("/it"), "redirects more than"),
        (build_redirect("file:///etc/hosts"), "Only http"),
        (build_redirect("http://unknown.example.org/"), "was not found"),
        (FakeResponse(headers={"Content-Length": 10**10}), "larger than the limit"),
        (FakeResponse(itertools.repeat(bytes(1 << 20))), "larger than the limit"),
        (
            FakeResponse(gzip.compress(bytes(40_000_000), 1), headers={"Content-Encoding": "gzip"}),
            "larger than the limit",
        ),
        (FakeResponse(b"<p>Half", headers={"Content-Length": 100}), "could not be read"),
        (FakeResponse(bytes(range(256)) * 8, "application/octet-stream"), "unsupported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_failure_names_its_cause(harness, fake_internet, response, expected):
    result = (await run_fetch(harness, fake_internet.public.add_page("/it", response))).result
    assert result.is_error
    assert expected in result.content


async def test_an_unresponsive_server_times_out(harness, fake_internet, monkeypatch):
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 0.2)
    url = fake_internet.public.add_page("/", lambda request: fake_internet.public.closing.wait() and "Late")
    assert "did not answer in time" in (await run_fetch(harness, url)).result.content


async def test_stop_cancels_a_fetch(harness, fake_internet):
    harness.server.enqueue_steps(
        build_call(
            "web_fetch",
            url=fake_internet.public.add_page("/", lambda request: fake_internet.public.closing.wait() and "Late"),
        )
    )
    harness.session.send_message(UserMessage("Look."))
    await wait_until(lambda: fake_internet.public.requests)
    harness.session.stop_turn()
    assert await harness.session.wait_until_finished() == "stopped"


async def test_tavily_receives_only_public_urls_that_are_empty_or_blocked(harness, fake_internet):
    with FakeSearchService("tavily") as tavily:
        tavily.configure_harness(harness, renderer="tavily")
        await run_fetch(harness, fake_internet.public.add_page("/plain", build_article_html("Plain.")))
        await run_fetch(harness, fake_internet.public.url + "/missing")
        await run_fetch(harness, local_url := fake_internet.private.add_page("/", SCRIPT_ONLY_PAGE), local_url)
        assert not tavily.requests
        for page in (SCRIPT_ONLY_PAGE, FakeResponse(status=403)):
            tavily.extracts[url := fake_internet.public.add_page("/hard", page)] = "What the scripts drew."
            assert "What the scripts drew." in (await run_fetch(harness, url)).result.content
        assert (
            "Tavily found only"
            in (await run_fetch(harness, fake_internet.public.add_page("/harder", SCRIPT_ONLY_PAGE))).result.content
        )
