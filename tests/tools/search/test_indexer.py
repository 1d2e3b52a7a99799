import os

import pytest

from desktop.agent.tool import Context
from desktop.common.threads import run_in_thread
from desktop.tools.search import service
from desktop.tools.search.index import SearchIndex, run_with_index
from desktop.tools.search.indexer_client import IndexerState
from desktop.tools.search.inverted_index import InvertedIndex
from desktop.tools.search.request import SearchRequest
from desktop.tools.search.toolbox import SearchToolbox
from tests.support.app_harness import wait_until
from tests.support.files_fixtures import create_files
from tests.support.search_fixtures import get_index_directory, read_index_bytes


def list_indexed_names(toolbox, query):
    """Search without updating the index."""
    request = SearchRequest(query=query, is_incremental=True)
    return [hit.name for hit in toolbox.service.search_documents(request, Context()).hits]


async def test_index_command_builds_and_repairs_the_index(harness):
    create_files(harness.documents, {"a.txt": "boiler", "b.pdf": "%PDF-damaged"})
    process = harness.run_cli("index")
    assert process.returncode == 0
    assert "The index holds 2 files" in process.stdout
    assert "~/Documents/b.pdf" in process.stdout
    toolbox = await harness.assistant.get_toolbox(SearchToolbox)
    harness.assistant.settings.load_settings()
    assert list_indexed_names(toolbox, "boil") == ["a.txt"]
    (path,) = get_index_directory(harness).glob("terms/*.term")
    path.write_bytes(path.read_bytes().replace(b"oil", b"xxx", 1).replace(b"\0", b"\1", 1))
    corrupt_data = path.read_bytes()
    await run_in_thread(toolbox.service.update_index, Context())
    assert corrupt_data not in read_index_bytes(harness)
    assert list_indexed_names(toolbox, "boil") == ["a.txt"]


@pytest.mark.parametrize("commits_first", [False, True])
async def test_update_that_is_interrupted_at_its_commit_is_completed(harness, find_names, monkeypatch, commits_first):
    create_files(harness.documents, {"a.txt": "boiler"})
    update_documents = InvertedIndex.update_documents

    def fail_update(*arguments, **options):
        if commits_first:
            update_documents(*arguments, **options)
        raise OSError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(InvertedIndex, "update_documents", fail_update)
        assert await find_names("boiler") == []
    run_with_index(get_index_directory(harness), SearchIndex.commit_changes)
    assert list_indexed_names(await harness.assistant.get_toolbox(SearchToolbox), "boiler") == ["a.txt"]


async def test_changes_that_the_watcher_missed_do_not_mislead(harness, find_names, monkeypatch):
    create_files(harness.documents, {"changed.txt": "boiler", "deleted.txt": "boiler", "kept.txt": "boiler"})
    await find_names("boiler")
    monkeypatch.setattr(service, "MIN_WATCHED_DOCUMENT_COUNT", 0)
    toolbox = await harness.assistant.get_toolbox(SearchToolbox)
    toolbox.indexer.state = IndexerState(watched_roots=(str(harness.documents),))
    create_files(harness.documents, {"changed.txt": "a kettle", "new.txt": "zeppelin"})
    (harness.documents / "deleted.txt").unlink()
    assert list_indexed_names(toolbox, "boiler") == await find_names("boiler") == ["kept.txt"]
    assert await find_names("zeppelin") == ["new.txt"]


@pytest.mark.full
async def test_background_indexer_builds_watches_and_purges(harness):
    create_files(harness.home, {"Documents/a.txt": "boiler", "Other/b.txt": "zqword"})
    harness.configure_settings(folders=["~/Documents", "~/Other"])
    toolbox = await harness.assistant.get_toolbox(SearchToolbox)
    harness.assistant.settings.load_settings()
    toolbox.update_indexer()
    await wait_until(lambda: toolbox.indexer.state.watched_roots)
    assert list_indexed_names(toolbox, "zqword") == ["b.txt"]
    create_files(harness.home, {"Moved/c.txt": "kettle"})
    os.rename(harness.home / "Moved", harness.documents / "box")
    await wait_until(lambda: list_indexed_names(toolbox, "kettle") == ["c.txt"])
    harness.configure_settings(folders=["~/Documents"], search={"paused": True})
    toolbox.update_indexer()
    await wait_until(lambda: toolbox.indexer.state == IndexerState())
    assert b"zqword" not in read_index_bytes(harness)
