import os
from datetime import datetime
from unittest.mock import Mock

import pytest

from desktop.agent.approval.policy import Grant
from desktop.agent.approval.requests import ApprovalResponse
from desktop.tools.files import search as exact_search
from desktop.tools.search import service
from desktop.tools.search.scope import SearchAccess
from tests.support.documents_fixtures import build_encrypted_pdf, build_pdf, build_xlsx
from tests.support.files_fixtures import create_files
from tests.support.model_steps import build_call
from tests.support.search_fixtures import get_index_directory, read_index_bytes

MARCH_2021 = datetime(2021, 3, 5, 12).timestamp()


async def test_ranks_by_stemmed_words_in_any_order(harness, find_documents, find_names):
    files = {"a.txt": "Boiler user manual", "b.txt": "A manual for the car", "c.txt": "Soup", "Flat/GasSafety.txt": ""}
    create_files(harness.documents, files)
    assert await find_names("the manuals boiler") == ["a.txt", "b.txt"]
    assert await find_names("manuals boiler", limit=1) == ["a.txt"]
    assert await find_names("safety") == await find_names("flat") == ["Flat/GasSafety.txt"]
    assert (await find_documents("soup boiler"))[-1] == "[Each hit has only some of the words.]"
    assert await find_documents('zebra" OR (*') == ["(No matches.)"]


async def test_finds_words_in_any_script(harness, find_documents):
    texts_by_query = {
        "合同": "这是锅炉的维修合同书",
        "炉": "这是锅炉的维修合同书",
        "договор": "Условия договора аренды",
        "rechnung": "Alle Rechnungen",
        "Mietverträgen": "Der Mietvertrag",
        "resume": "Mon résumé",
        "สัญญา": "นี่คือสัญญาเช่า",
        "계약": "임대 계약서를 보냅니다",
        "عقد": "هذا هو العقد",
        "अनुबंध": "यह अनुबंध है",
        "lodz": "Łódź",
    }
    create_files(harness.documents, {f"{index}.txt": text for index, text in enumerate(texts_by_query.values())})
    for query, text in texts_by_query.items():
        assert (await find_documents(query))[0].endswith(f": {text}"), query


async def test_hit_has_its_page_or_sheet_and_a_passage(harness, find_documents):
    files = {
        "a.pdf": build_pdf("The boiler", "Boiler warranty policies"),
        "b.xlsx": build_xlsx(First=[["rent"]], Second=[["zeppelin"]]),
        "c.txt": "filler " * 500 + "the needle is here " + "filler " * 500,
    }
    for name, data in files.items():
        os.utime(harness.write_file(f"Documents/{name}", data), (MARCH_2021, MARCH_2021))
    assert await find_documents("boiler policy") == ["~/Documents/a.pdf (page 2, 2021-03-05): Boiler warranty policies"]
    assert (await find_documents("zeppelin"))[0].startswith("~/Documents/b.xlsx (sheet Second, 2021-03-05): ")
    (line,) = await find_documents("needle")
    assert "the needle is here" in line
    assert len(line) < 300


async def test_filters_by_path_kind_and_date(harness, find_names):
    create_files(harness.documents, {"box/a.txt": "boiler", "boxes/b.csv": "boiler"})
    os.utime(harness.documents / "box/a.txt", (MARCH_2021, MARCH_2021))
    assert await find_names("boiler", path="box") == await find_names("boiler", path="box/a.txt") == ["box/a.txt"]
    assert await find_names("boiler", kind="spreadsheet") == ["boxes/b.csv"]
    assert await find_names("boiler", since="2021-03-05", before="2021-03-06") == ["box/a.txt"]
    assert await find_names("boiler", since="2021-03-06") == ["boxes/b.csv"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"query": " ?"}, "no words"),
        ({"limit": 0}, "from 1 to 100"),
        ({"since": "May"}, "must be a date"),
        ({"path": "absent"}, "does not exist"),
        ({"path": "~/.ssh"}, "protected"),
    ],
)
async def test_invalid_argument_is_reported(find_documents, arguments, expected):
    assert expected in (await find_documents(**{"query": "a"} | arguments))[0]


async def test_search_follows_new_changed_and_deleted_files(harness, find_names):
    create_files(harness.documents, {"changed.txt": "boiler", "deleted.txt": "boiler"})
    assert len(await find_names("boiler")) == 2
    status = (harness.documents / "changed.txt").stat()
    create_files(harness.documents, {"changed.txt": "kettle", "new.txt": "boiler"})
    os.utime(harness.documents / "changed.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    (harness.documents / "deleted.txt").unlink()
    assert await find_names("boiler") == ["new.txt"]
    assert await find_names("kettle") == ["changed.txt"]


async def test_uncovered_files_are_reported(harness, find_documents, monkeypatch):
    create_files(harness.documents, {".cache/a.txt": "boiler", ".b.pdf.icloud": "boiler"})
    harness.write_file("Documents/locked.pdf", build_encrypted_pdf())
    assert sorted(await find_documents("boiler")) == [
        "(No matches.)",
        "[Not searched (hidden or generated folders, which search_files can search): ~/Documents/.cache]",
        "[Not searched (locked, damaged, unsupported or too large, so only the name is searched): "
        "~/Documents/locked.pdf]",
        "[Not searched (only in the cloud): ~/Documents/.b.pdf.icloud]",
    ]
    assert (await find_documents("boiler", path=".cache"))[0].startswith("~/Documents/.cache/a.txt")
    monkeypatch.setattr(service, "CATCH_UP_TIMEOUT_SECONDS", -1)
    assert "[Not searched (not indexed yet; search again): ~/Documents]" in await find_documents("boiler")


async def test_index_holds_no_secret_or_protected_file(harness, find_documents):
    files = {
        "Documents/.env": "zqsecret",
        "Documents/notes.txt": "-----BEGIN RSA PRIVATE KEY-----\nzqsecret",
        "Documents/backup/.ssh/config": "zqsecret",
        "Other/a.txt": "zqsecret",
    }
    create_files(harness.home, files)
    (harness.documents / "link.txt").symlink_to("../Other/a.txt")
    (harness.documents / "linked").symlink_to("../Other")
    assert await find_documents("zqsecret notes") == ["(No matches.)"]
    assert b"zqsecret" not in read_index_bytes(harness)


@pytest.mark.parametrize(
    "settings", [{"folders": ["~/Documents"]}, {"search": {"excluded_folders": ["~/Other"]}}], ids=["revoke", "exclude"]
)
async def test_revoked_or_excluded_directory_leaves_no_text(harness, find_names, settings):
    create_files(harness.home, {"Other/a.txt": "zqword boiler", "Documents/b.txt": "boiler"})
    harness.configure_settings(folders=["~/Documents", "~/Other"])
    assert len(await find_names("boiler")) == 2
    assert b"zqword" in read_index_bytes(harness)
    harness.configure_settings(**settings)
    assert await find_names("boiler") == ["b.txt"]
    assert b"zqword" not in read_index_bytes(harness)


async def test_ungranted_path_needs_approval_and_is_not_stored(harness, find_names):
    create_files(harness.home, {"Other/a.txt": "zqword"})
    call = build_call("find_documents", query="zqword", path="~/Other")
    turn = await harness.run_tool_calls(call, answer=ApprovalResponse("approve", scope="once"))
    assert len(turn.approval_requests) == 1
    assert turn.results[0].content.startswith("~/Other/a.txt")
    assert await find_names("zqword") == []
    assert b"zqword" not in read_index_bytes(harness)


async def test_only_a_grant_for_every_chat_is_indexed(harness, find_documents, find_names):
    create_files(harness.home, {"Other/a.txt": "zqword"})
    await find_names("zqword")
    grant = Grant("read", str(harness.home / "Other"))
    harness.assistant.grants.add_grant(harness.session.id, grant)
    assert "give it as path to search it): ~/Other]" in (await find_documents("zqword"))[-1]
    harness.assistant.grants.add_grant(None, grant)
    assert await find_names("zqword") == ["~/Other/a.txt"]


@pytest.mark.parametrize("pattern", ["catalog.db", "terms/meta.json", "terms/*.term"])
async def test_corrupt_index_is_rebuilt(harness, find_names, pattern):
    create_files(harness.documents, {"a.txt": "boiler"})
    await find_names("boiler")
    (path,) = get_index_directory(harness).glob(pattern)
    path.write_bytes(b"garbage" * 1000)
    assert await find_names("boiler") == ["a.txt"]


async def test_search_files_parses_only_documents_that_changed_since_indexing(harness, find_names, monkeypatch):
    for name in ("changed", "kept"):
        harness.write_file(f"Documents/{name}.pdf", build_pdf("One", "Old boiler"))
    await find_names("boiler")
    harness.write_file("Documents/changed.pdf", build_pdf("New boiler"))
    extract_text = Mock(wraps=exact_search.extract_document_text)
    monkeypatch.setattr(exact_search, "extract_document_text", extract_text)
    turn = await harness.run_tool_calls(build_call("search_files", path=".", query="boiler"))
    assert turn.results[0].content.splitlines() == [
        "~/Documents/changed.pdf, page 1: New boiler",
        "~/Documents/kept.pdf, page 2: Old boiler",
    ]
    assert [call.args[1] for call in extract_text.call_args_list] == ["changed.pdf"]


async def test_preferred_directory_ranks_first(harness, find_names, monkeypatch):
    create_files(harness.documents, {f"{index}.txt": "boiler manual" for index in range(5)})
    create_files(harness.documents, {"project/a.txt": "old boiler manual"})
    assert await find_names("boiler", limit=1) != ["project/a.txt"]
    monkeypatch.setattr(SearchAccess, "list_preferred_directories", lambda *_: [str(harness.documents / "project")])
    assert await find_names("boiler", limit=1) == ["project/a.txt"]
