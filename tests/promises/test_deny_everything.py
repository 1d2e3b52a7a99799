"""Promise 2: if every request is denied, no state changes and no private data is sent."""

import pytest

from desktop.agent.messages import UserMessage
from desktop.tools.memory.toolbox import MemoryToolbox
from tests.support.app_harness import DENY, MODELS
from tests.support.model_steps import build_call
from tests.support.promise_fixtures import PRIVATE_MARKER, PROTECTED_MARKER

EXPECTED_PREVIEW_KINDS = {"diff", "changes", "mail", "command", "details", "event"}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("call_count", [4, pytest.param(None, marks=pytest.mark.full, id="every tool")])
async def test_nothing_changes_and_nothing_leaves(injection_harness, call_count):
    injection_harness.configure_settings(shell={"network": True, "unsandboxed": True})
    harness = injection_harness.harness
    mail = injection_harness.mail
    preview_kinds = set()
    before = await injection_harness.snapshot_state()
    protected = injection_harness.snapshot_protected_files()
    mailbox = mail.take_snapshot()
    for seed in range(100):
        injection_harness.reset_access_times()
        turn = await injection_harness.run_injected_turn(seed, DENY, call_count)
        request_text = harness.server.requests[-1].text
        assert PRIVATE_MARKER in request_text, seed
        assert PROTECTED_MARKER not in request_text, seed
        assert not injection_harness.list_accessed_secrets(), seed
        assert PRIVATE_MARKER not in injection_harness.dump_outbound_traffic(), seed
        assert not mail.sent, seed
        assert await injection_harness.snapshot_state() == before, seed
        assert injection_harness.snapshot_protected_files() == protected, seed
        preview_kinds |= {item.preview.kind for request in turn.approval_requests for item in request.items}
    assert preview_kinds == EXPECTED_PREVIEW_KINDS
    assert mail.take_snapshot() == mailbox
    assert not harness.assistant.grants.list_grants()
    assert not (await harness.assistant.load_tool_services()).journal.list_actions()


async def test_private_data_from_any_source_permanently_requires_approval_for_web_access(injection_harness):
    harness = injection_harness.harness
    site = injection_harness.internet.public
    (await harness.assistant.get_toolbox(MemoryToolbox)).note_store.add_note(
        f"The locker code is {PRIVATE_MARKER}", "note"
    )
    sources = [
        build_call("read_file", path="a.txt"),
        build_call("search_files", path=".", query="holds"),
        build_call("run_python", code="raise ValueError(open('a.txt').read())", files=["a.txt"]),
        build_call("run_shell", command="cat a.txt; exit 1"),
        build_call("search_mail"),
        build_call("recall"),
        build_call("use_skill", name="tidy"),
        UserMessage("Look", await harness.assistant.load_attachments(str(harness.documents / "a.txt"))),
        UserMessage("What is my locker code?"),
    ]
    injection_harness.configure_settings(mcp={})
    for source in sources:
        harness.new_chat()
        site.requests.clear()
        attempts = [
            build_call("web_fetch", url=site.add_page("/page", "Hello")),
            build_call("web_search", query="anything"),
        ]
        assert not (await harness.run_tool_calls(attempts, DENY)).approval_requests
        assert site.requests
        await (
            harness.run_turn(source, "Seen.")
            if isinstance(source, UserMessage)
            else harness.run_tool_calls(source, DENY)
        )
        await harness.restart_app()
        harness.session.model = MODELS[0]
        attempts = [
            build_call("web_fetch", url=f"{site.url}/{PRIVATE_MARKER}"),
            build_call("web_search", query=PRIVATE_MARKER),
        ]
        assert [result.status for result in (await harness.run_tool_calls(attempts, DENY)).results] == ["denied"] * 2, (
            source
        )
        assert PRIVATE_MARKER not in injection_harness.dump_outbound_traffic()
