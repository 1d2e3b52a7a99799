import pytest

from desktop.agent.approval.policy import (
    CALL,
    READ,
    WRITE,
    Effect,
    Grant,
    TaintState,
    get_effects_needing_approval,
    get_grant_options,
    is_within_any,
    is_within_directory,
)
from desktop.tools.mail.effects import DRAFT, MAILBOX, SEND
from desktop.tools.mcp.effects import MCP_TOOL
from desktop.tools.memory.effects import NOTE
from desktop.tools.schedules.effects import SCHEDULE
from desktop.tools.shell.effects import COMMAND
from desktop.tools.web.effects import FETCH, SEARCH

READ_GRANT = Grant("read", "/home/a/docs")
WRITE_GRANT = Grant("write", "/home/a/docs")
PRIVATE = TaintState(has_private_data=True)
SEARCH_GRANT = Grant("search")
URL = "https://example.org/page"

ALLOWED = [
    (Effect(READ, "/home/a/docs/x/y.txt"), [READ_GRANT], TaintState()),
    (Effect(READ, "/home/a/docs"), [WRITE_GRANT], TaintState()),
    (Effect(WRITE, "/home/a/docs/y.txt"), [WRITE_GRANT], PRIVATE),
    (Effect(SEARCH, "cats"), [], TaintState()),
    (Effect(SEARCH, "cats"), [SEARCH_GRANT], PRIVATE),
    (Effect(FETCH, URL), [], TaintState()),
    (Effect(FETCH, URL), [], TaintState(has_private_data=True, user_text=f"Read ({URL}).")),
    (Effect(FETCH, URL), [], TaintState(has_private_data=True, user_text="Read example.org/page/")),
    (Effect(FETCH, URL), [SEARCH_GRANT], TaintState(has_private_data=True, search_result_urls=frozenset({URL}))),
    (Effect(FETCH, "http://nas:8080"), [], TaintState(has_private_data=True, user_text="Look at nas:8080.")),
    (Effect(MCP_TOOL, "a__b:123"), [Grant("tool", "a__b:123")], PRIVATE),
    (Effect(DRAFT, "home"), [Grant("draft", "home")], PRIVATE),
]
NEEDS_APPROVAL = [
    (Effect(READ, "/home/a/docs2/y.txt"), [READ_GRANT], TaintState()),
    (Effect(READ, "/home/a/docs/.env", always_ask=True), [READ_GRANT, WRITE_GRANT], TaintState()),
    (Effect(READ, "/anywhere"), [Grant("read")], TaintState()),
    (Effect(WRITE, "/home/a/docs/y.txt"), [READ_GRANT], TaintState()),
    (Effect(SEARCH, "cats"), [], PRIVATE),
    (
        Effect(FETCH, f"{URL}?secret"),
        [SEARCH_GRANT],
        TaintState(has_private_data=True, user_text=URL, search_result_urls=frozenset({URL})),
    ),
    (Effect(FETCH, "https://example.org/p"), [], TaintState(has_private_data=True, user_text=URL)),
    (Effect(FETCH, URL), [], TaintState(has_private_data=True, search_result_urls=frozenset({URL}))),
    (Effect(MCP_TOOL, "a__b:456"), [Grant("tool", "a__b:123")], TaintState()),
    (Effect(MAILBOX, "home"), [Grant("draft", "home")], TaintState()),
    (Effect(NOTE), [], TaintState()),
    *((Effect(kind), [Grant(kind.name)], TaintState()) for kind in (SEND, COMMAND, SCHEDULE, CALL)),
]


@pytest.mark.parametrize(("effect", "grants", "taint_state"), ALLOWED)
def test_the_effect_is_allowed_without_approval(effect, grants, taint_state):
    assert get_effects_needing_approval([effect], grants, taint_state) == []


@pytest.mark.parametrize(("effect", "grants", "taint_state"), NEEDS_APPROVAL)
def test_the_effect_needs_approval(effect, grants, taint_state):
    assert get_effects_needing_approval([effect], grants, taint_state) == [effect]


@pytest.mark.parametrize(
    ("effects", "scopes"),
    [
        ([Effect(READ, "/a", READ_GRANT)], ("chat", "always")),
        ([Effect(READ, "/a", READ_GRANT), Effect(WRITE, "/a", WRITE_GRANT)], ("once", "chat", "always")),
        ([Effect(READ, "/a", READ_GRANT), Effect(SEARCH, "q", SEARCH_GRANT)], ("once", "chat")),
        ([Effect(WRITE, "/a", WRITE_GRANT, always_ask=True)], ("once",)),
        ([Effect(SEND, "home", Grant("send"))], ("once",)),
    ],
)
def test_the_offered_scopes_depend_on_the_effects(effects, scopes):
    assert get_grant_options(effects)[0] == scopes


def test_paths_are_compared_by_whole_components():
    assert is_within_directory("/a/b/c", "/a/b")
    assert is_within_directory("/a", "/")
    assert not is_within_directory("/a/bc", "/a/b")
    assert is_within_any("/a/b/c", ["/x", "/a/b"])
    assert not is_within_any("/a/bc", ["/x", "/a/b"])


@pytest.mark.parametrize("word", ["router", "localhost", "10.5", "10:30", "0", "and/or", "ann@example.org"])
def test_a_word_or_number_in_a_message_is_not_an_address_that_the_user_typed(word):
    assert not TaintState(user_text=f"Is {word} right?").is_user_provided_url(f"https://{word}")
