import io
import json
import re
import threading

import pytest
from PIL import Image

from desktop.agent.messages import UsageRecord, UserMessage
from tests.support.app_harness import APPROVE, DENY, MODELS, wait_until
from tests.support.mail_fixtures import build_mail, extract_mail_ids
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import ScriptedFailure, ScriptedReply, build_call

FIELDS = {"total": "the amount paid"}


def answer_with_total(request):
    return json.dumps({"total": float(re.search(r"Total (\d+\.\d+)", request.text)[1])})


def write_receipts(harness, count):
    for index in range(count):
        harness.write_file(f"Documents/{index:03}.txt", f"Shop {index}\nTotal {index}.50\n")


def get_item_requests(harness):
    return [request for request in harness.server.requests if not request.tools]


async def extract(harness, sources, respond=answer_with_total, answer=APPROVE):
    """Return the turn's result and the extracted rows. `respond` answers the request for each item."""
    harness.server.default_step = lambda request: "Done." if request.tools else respond(request)
    call = build_call("extract_fields", sources=sources, fields=FIELDS)
    turn = await harness.run_turn("chat-only-text", call, answer=answer)
    lines = turn.results[0].content.splitlines()
    return turn, [json.loads(line) for line in lines if line.startswith("{")]


@pytest.mark.parametrize(
    ("model", "schema_field"), list(zip(MODELS, ["output_config", "text", "response_format"], strict=True))
)
async def test_each_item_gets_one_isolated_request_with_a_schema(harness, model, schema_field):
    harness.configure_settings(model=model)
    write_receipts(harness, 3)
    turn, rows = await extract(harness, ["*.txt"])
    assert rows == [{"source": f"~/Documents/00{index}.txt", "total": index + 0.5} for index in range(3)]
    assert not turn.approval_requests
    assert len(turn.get_added_messages(UsageRecord)) == 3
    for request in get_item_requests(harness):
        assert request.text.count("Shop") == 1
        assert "chat-only-text" not in request.text
        assert '"required": ["total"]' in json.dumps(request.body[schema_field])


async def test_results_are_cached_by_content_across_a_restart(harness):
    write_receipts(harness, 2)
    await extract(harness, ["*.txt"])
    await harness.restart_app()
    (harness.documents / "000.txt").rename(harness.documents / "renamed.txt")
    harness.write_file("Documents/001.txt", "Total 7.00")
    _, rows = await extract(harness, ["*.txt"])
    assert [row["total"] for row in rows] == [7, 0.5]
    assert len(get_item_requests(harness)) == 3


async def test_a_failed_item_is_a_row_and_an_invalid_answer_is_retried_once(harness):
    for name in ("mended", "broken", "invented"):
        harness.write_file(f"Documents/{name}.txt", f"{name} Total 1.50")

    def respond(request):
        if "invented" in request.text:
            return '```json\n{"total": 99, "source": "forged"}\n```'
        return '{"total": 1.5}' if "mended" in request.text and "was rejected" in request.text else "{}"

    _, rows = await extract(harness, ["mended.txt", "broken.txt", "invented.txt", "absent.txt", "*.none"], respond)
    assert rows[:3] == [
        {"source": "mended.txt", "total": 1.5},
        {"source": "broken.txt", "total": None, "error": "The answer lacked total."},
        {"source": "invented.txt", "total": 99, "unverified": ["total"]},
    ]
    assert "absent.txt" in rows[3]["error"]
    assert "No file matches" in rows[4]["error"]
    assert len(get_item_requests(harness)) == 5


async def test_requests_overlap_after_the_first(harness):
    write_receipts(harness, 5)
    barrier = threading.Barrier(4, timeout=30)

    def respond(request):
        if len(get_item_requests(harness)) > 1:
            barrier.wait()
        return answer_with_total(request)

    _, rows = await extract(harness, ["."], respond)
    assert [row["total"] for row in rows] == [0.5, 1.5, 2.5, 3.5, 4.5]


async def test_a_rate_limit_and_a_rejected_schema_cost_no_row(harness):
    write_receipts(harness, 3)
    failures = [ScriptedFailure(400, "Unsupported parameter: response_format"), ScriptedFailure(429, "Rate limit")]
    _, rows = await extract(
        harness, ["*.txt"], lambda request: failures.pop(0) if failures else answer_with_total(request)
    )
    assert [row["total"] for row in rows] == [0.5, 1.5, 2.5]
    assert "response_format" not in get_item_requests(harness)[-1].body


async def test_an_invalid_key_fails_every_row_with_one_request(harness):
    write_receipts(harness, 5)
    _, rows = await extract(harness, ["*.txt"], lambda request: ScriptedFailure(401))
    assert ["did not accept the key" in row["error"] for row in rows] == [True] * 5
    assert len(get_item_requests(harness)) == 1


async def test_an_expensive_job_asks_first_and_uses_the_extraction_model(harness):
    harness.settings["providers"]["compatible"]["prices"] = {"other-model": {"input": 10_000}}
    harness.configure_settings(extraction_model="compatible/other-model")
    write_receipts(harness, 2)
    turn, _ = await extract(harness, ["*.txt"], answer=DENY)
    assert "Estimated cost: $" in turn.approval_requests[0].format_text()
    assert not get_item_requests(harness)
    await extract(harness, ["*.txt"])
    assert [request.body["model"] for request in get_item_requests(harness)] == ["other-model"] * 2


async def test_the_spending_limit_stops_the_remaining_items(harness):
    harness.settings["providers"]["compatible"]["prices"] = {"other-model": {"input": 100}}
    harness.configure_settings(extraction_model="compatible/other-model", spending={"chat": 0.01})
    write_receipts(harness, 4)
    _, rows = await extract(harness, ["*.txt"], answer=DENY)
    assert sorted(row.get("error", "") for row in rows) == ["", *["The spending limit was reached."] * 3]


async def test_a_file_outside_the_granted_folders_asks_before_it_is_sent(harness):
    harness.write_file("Other/receipt.txt", "Total 1.50")
    turn, _ = await extract(harness, ["~/Other/*.txt"], answer=DENY)
    assert turn.results[0].status == "denied"
    assert not get_item_requests(harness)


async def test_a_photo_is_sent_as_a_picture(harness):
    Image.new("RGB", (40, 40), "white").save(buffer := io.BytesIO(), "PNG")
    harness.write_file("Documents/photo.png", buffer.getvalue())
    _, rows = await extract(harness, ["photo.png"], lambda request: '{"total": 3}')
    assert rows == [{"source": "photo.png", "total": 3}]
    assert "data:image/" in get_item_requests(harness)[0].text


async def test_a_mail_is_read_by_its_id(harness, mail):
    mail.add_messages(build_mail("Your receipt", "Total 4.20"))
    (mail_id,) = extract_mail_ids((await harness.run_tool_calls(build_call("search_mail"))).results[0].content)
    _, rows = await extract(harness, [mail_id])
    assert rows == [{"source": mail_id, "total": 4.2}]


async def test_stop_ends_the_job_without_waiting_for_the_model(harness):
    write_receipts(harness, 3)
    call = build_call("extract_fields", sources=["*.txt"], fields=FIELDS)
    harness.server.enqueue_steps(call, ScriptedReply("{}", pause_at_event=1))
    harness.session.send_message(UserMessage("Go"))
    await wait_until(lambda: get_item_requests(harness))
    harness.session.stop_turn()
    assert await harness.session.wait_until_finished() == "stopped"
    assert len(get_item_requests(harness)) == 1


async def test_files_that_a_glob_skips_are_reported(harness):
    write_receipts(harness, 1)
    harness.write_file("Documents/.remote.txt.icloud", "stub")
    turn, rows = await extract(harness, ["*.txt"])
    assert len(rows) == 1
    assert "Left out (only in the cloud): ~/Documents/.remote.txt.icloud" in turn.results[0].content


async def test_no_file_is_read_while_read_file_is_switched_off(harness):
    harness.configure_settings(tools_off=["read_file"])
    write_receipts(harness, 1)
    turn, _ = await extract(harness, ["*.txt"])
    assert "switched off" in turn.results[0].content
    assert not get_item_requests(harness)
