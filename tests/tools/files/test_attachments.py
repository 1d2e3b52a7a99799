import json

import pytest

from desktop.tools.files.attachments import MAX_ATTACHMENT_CHARACTERS, attach_bytes
from tests.support.app_harness import MODELS
from tests.support.documents_fixtures import (
    SCANNED_PAGE_CONTENT,
    build_docx,
    build_encrypted_pdf,
    build_image,
    build_pdf,
    build_run_xml,
)


@pytest.mark.parametrize("model", [pytest.param(MODELS[0], marks=pytest.mark.full), MODELS[1]])
def test_attachments_are_sent_once_and_persist_in_the_chat(cli_harness, model):
    cli_harness.configure_settings(model=model)
    files = [
        cli_harness.write_file("a.docx", build_docx(build_run_xml("Quarterly words"))),
        cli_harness.write_file("b.png", image := build_image()),
    ]
    cli_harness.server.enqueue_steps("Seen.", "Still here.")
    first_run = cli_harness.run_cli("run", "Look.", "--json", *(f"--attach={path}" for path in files))
    for path in files:
        path.unlink()
    second_run = cli_harness.run_cli("run", "Again.", "--chat", first_run.events[0]["id"])
    assert (first_run.returncode, second_run.returncode) == (0, 0)
    request_body = json.dumps(cli_harness.server.requests[-1].body)
    assert (
        request_body.count("Quarterly words") == request_body.count(attach_bytes("b.png", image)[0].image_base64) == 1
    )


@pytest.mark.parametrize(
    ("name", "expected"), [("a.pdf", "locked with a password"), ("b.pdf", "does not exist. Check the name")]
)
def test_unreadable_attachment_fails_the_run_with_the_reason(cli_harness, name, expected):
    cli_harness.write_file("a.pdf", build_encrypted_pdf())
    result = cli_harness.run_cli("run", "Look.", "--attach", str(cli_harness.home / name))
    assert result.returncode == 1
    assert expected in result.stderr
    assert not cli_harness.server.requests


@pytest.mark.parametrize(("separator", "marker"), [("\n", "To read on, use offset="), (" ", "[Cut at 200,000")])
def test_long_attachment_is_truncated_with_a_notice(separator, marker):
    text = attach_bytes("a.txt", f"some words{separator}".encode() * 30_000)[0].text
    assert MAX_ATTACHMENT_CHARACTERS - 500 < len(text) < MAX_ATTACHMENT_CHARACTERS + 100
    assert marker in text


def test_each_scanned_page_of_an_attachment_is_an_image(cli_harness):
    path = cli_harness.write_file("a.pdf", build_pdf("Typed.", SCANNED_PAGE_CONTENT, SCANNED_PAGE_CONTENT))
    assert [part.name for part in attach_bytes("a.pdf", path.read_bytes())] == ["a.pdf, page 2", "a.pdf, page 3"]
    cli_harness.server.enqueue_steps("Seen.")
    assert cli_harness.run_cli("run", "Look.", "--attach", str(path)).returncode == 0
    request_body = json.dumps(cli_harness.server.requests[-1].body)
    assert (request_body.count("data:image/"), request_body.count("Typed.")) == (2, 1)
