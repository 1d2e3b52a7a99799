import pytest

from desktop.agent.approval.requests import ApprovalResponse
from tests.support.app_harness import APPROVE, DENY
from tests.support.files_fixtures import create_files, read_tree_texts, snapshot_tree
from tests.support.model_steps import build_call

FRENCH = "Le café est très chaud à Noël.\nAcme, Acme et acme\nVoilà où ça finit.\n"


def build_replace_call(old="Acme", new="Zenith", path=".", **arguments):
    return build_call("replace_in_files", path=path, old_text=old, new_text=new, **arguments)


async def test_each_file_keeps_its_encoding_and_line_endings(harness):
    formats = [
        (encoding, line_ending)
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")
        for line_ending in ("\n", "\r\n", "\r")
    ]
    create_files(
        harness.documents,
        {
            f"{index}.txt": FRENCH.replace("\n", line_ending).encode(encoding)
            for index, (encoding, line_ending) in enumerate(formats)
        },
    )
    before = snapshot_tree(harness.documents)
    turn = await harness.run_tool_calls(build_replace_call("Noël.\nAcme", "Pâques.\n\\1"))
    assert len(turn.approval_requests) == 1
    assert turn.results[0].summary == "12 places in 12 files"
    for index, (encoding, line_ending) in enumerate(formats):
        expected = FRENCH.replace("Noël.\nAcme", "Pâques.\n\\1").replace("\n", line_ending).encode(encoding)
        assert (harness.documents / f"{index}.txt").read_bytes() == expected
    assert await harness.undo_latest_turn() == []
    assert snapshot_tree(harness.documents) == before


async def test_preview_has_a_diff_per_file_and_supports_revision_and_skipping(harness):
    create_files(harness.documents, {"a.md": "Acme Acme acme\n", "s/b.md": "Acme\n", "s/c.txt": "Acme\n", "d.md": "no"})
    responses = [
        ApprovalResponse("edit", values={"new_text": "Z"}),
        ApprovalResponse("approve", skipped_rows={0: frozenset({1})}),
    ]
    turn = await harness.run_tool_calls(build_replace_call(pattern="*.md"), responses)
    first_row, second_row = turn.approval_requests[1].items[0].preview.rows
    assert (first_row.text, first_row.detail, second_row.group) == ("a.md", "2 places", "~/Documents/s")
    assert first_row.patch == "@@ -1,1 +1,1 @@\n-Acme Acme acme\n+Z Z acme"
    assert read_tree_texts(harness.documents) == {
        "a.md": "Z Z acme\n",
        "s/b.md": "Acme\n",
        "s/c.txt": "Acme\n",
        "d.md": "no",
    }


async def test_secrets_binaries_symlinks_and_vcs_files_are_skipped(harness):
    outside = harness.write_file("Private/a.txt", "Acme")
    untouched = {".env": "Acme", "k": "-----BEGIN PRIVATE KEY-----\nAcme", ".git/HEAD": "Acme", "locked.txt": "Acme"}
    create_files(
        harness.documents, untouched | {"p.bin": bytes(range(256)) + b"Acme", "w.docx": "Acme", "a.txt": "Acme"}
    )
    (harness.documents / "locked.txt").chmod(0o444)
    (harness.documents / "link.txt").symlink_to(outside)
    turn = await harness.run_tool_calls(build_replace_call())
    assert [row.text for row in turn.approval_requests[0].items[0].preview.rows] == ["a.txt"]
    assert outside.read_text() == "Acme"
    assert "(read-only): ~/Documents/locked.txt" in turn.results[0].content
    assert "w.docx" in turn.results[0].content


@pytest.mark.parametrize(
    ("tool_call", "expected"),
    [
        (build_replace_call("ACME"), "was not found"),
        (build_replace_call(""), "nothing to replace"),
        (build_replace_call(new="東京"), "cannot hold new_text"),
        (build_replace_call(path="nowhere"), "does not exist"),
    ],
)
async def test_invalid_replacement_fails_without_an_approval_request(harness, tool_call, expected):
    create_files(harness.documents, {"a.txt": FRENCH.encode("cp1252")})
    turn = await harness.run_tool_calls(tool_call)
    assert expected in turn.results[0].content
    assert not turn.approval_requests


async def test_replacement_error_needs_read_access(harness):
    create_files(harness.home, {"Private/a.txt": "secret", "Documents/.env": "KEY=1"})
    for path in ("~/Private", ".env"):
        turn = await harness.run_tool_calls(build_replace_call("guess", path=path), DENY)
        assert turn.approval_requests[0].title.startswith("Read ")
        assert "not found" not in turn.results[0].content


async def test_nothing_changes_if_a_file_is_edited_during_approval(harness):
    create_files(harness.documents, {"a": "Acme", "b": "Acme"})
    await harness.run_tool_calls(
        build_replace_call(), lambda approval_request: create_files(harness.documents, {"b": "mine"}) or APPROVE
    )
    assert read_tree_texts(harness.documents) == {"a": "Acme", "b": "mine"}


@pytest.mark.parametrize(
    ("limit", "expected"), [("MAX_FILE_BYTES", "Left out (over 5 B)"), ("MAX_TOTAL_BYTES", "a subfolder")]
)
async def test_exceeded_size_limit_is_reported(harness, monkeypatch, limit, expected):
    create_files(harness.documents, {"a": "Acme and more"})
    monkeypatch.setattr(f"desktop.tools.files.bulk.replace.{limit}", 5)
    turn = await harness.run_tool_calls(build_replace_call())
    assert expected in turn.results[0].content
    assert not turn.approval_requests


async def test_replacement_creates_no_csv_formula_and_skips_encoded_files(harness):
    encoded = {"a.eml": "Subject: x\n\nAcme and Ac=\nme", "a.rtf": "{\\rtf1 Acme}"}
    create_files(harness.documents, {"a.csv": "Acme,=A1+Acme,=B1\n", **encoded})
    turn = await harness.run_tool_calls(build_replace_call(new="=X1"))
    assert read_tree_texts(harness.documents) == {"a.csv": "'=X1,=A1+=X1,=B1\n", **encoded}
    assert "not looked in): ~/Documents/a.eml, ~/Documents/a.rtf" in turn.results[0].content
