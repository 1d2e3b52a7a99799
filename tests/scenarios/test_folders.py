"""End-to-end tasks on directories. The scripted model uses only data from earlier tool results."""

import os
import random
import re
import time

from tests.support.files_fixtures import create_files, read_tree_texts, snapshot_tree
from tests.support.model_steps import build_call

CATEGORY_BY_EXTENSION = {
    "pdf": "Documents",
    "docx": "Documents",
    "jpg": "Pictures",
    "png": "Pictures",
    "zip": "Archives",
}


async def test_500_downloads_are_sorted_by_type_and_year_with_two_approvals(harness):
    downloads = harness.home / "Downloads"
    generator = random.Random(1)
    expected = {}
    for index in range(500):
        extension = generator.choice(list(CATEGORY_BY_EXTENSION))
        year = generator.randint(2019, 2026)
        create_files(downloads, [name := f"Scanned résumé [{index}] from the office printer.{extension}"])
        os.utime(downloads / name, (0, time.mktime((year, 6, 1, 12, 0, 0, 0, 0, -1))))
        expected[f"{CATEGORY_BY_EXTENSION[extension]}/{year}/{name}"] = name
    before = snapshot_tree(downloads)

    def sort_files(request):
        entries = re.findall(r"^(.+\.(\w+))\t.+\t(\d{4})-", request.results[-1], re.MULTILINE)
        moves = [
            {"from": f"~/Downloads/{filename}", "to": f"~/Downloads/{CATEGORY_BY_EXTENSION[extension]}/{year}/"}
            for filename, extension, year in entries
        ]
        return build_call("move_files", moves=moves)

    turn = await harness.run_turn(
        "Sort my downloads.", build_call("list_files", path="~/Downloads"), sort_files, "Sorted."
    )
    assert [approval.title for approval in turn.approval_requests] == ["Read ~/Downloads", "Move 500 files"]
    assert read_tree_texts(downloads) == expected
    chat_id = harness.session.id
    await harness.close()
    assert harness.run_cli("undo", chat_id).stdout == "Undone: Move 500 files\n"
    assert snapshot_tree(downloads) == before


async def test_duplicate_photos_are_trashed_except_one_of_each_with_two_approvals(harness):
    pictures = harness.home / "Pictures"
    generator = random.Random(5)
    photos = [b"\xff\xd8\xff" + bytes(9000) + generator.randbytes(100) for _ in range(120)]
    create_files(pictures, {f"2025/IMG_{index:04}.jpg": photo for index, photo in enumerate(photos)})
    create_files(pictures, {f"Phone/{index % 3}/copy {index}.jpg": generator.choice(photos) for index in range(80)})
    before = snapshot_tree(pictures)

    def trash_duplicates(request):
        duplicate_groups = [re.findall(r"^~/.+", part, re.MULTILINE) for part in request.results[-1].split("\n\n")]
        return build_call("trash_files", paths=[path for paths in duplicate_groups for path in paths[1:]])

    turn = await harness.run_turn(
        "Clear out duplicates.", build_call("find_duplicates", path="~/Pictures"), trash_duplicates, "Done."
    )
    assert [approval.title for approval in turn.approval_requests] == ["Read ~/Pictures", "Trash 80 files"]
    assert sorted(path.read_bytes() for path in pictures.rglob("*.jpg")) == sorted(photos)
    assert len(os.listdir(harness.home / ".local/share/Trash/files")) == 80
    assert await harness.undo_latest_turn() == []
    assert snapshot_tree(pictures) == before


def test_a_term_is_renamed_across_40_files_with_one_approval_in_the_terminal(cli_harness):
    notes = {
        f"{index % 4}/note{index}.md": f"# Note {index}\n\nFalcon ships soon.\nAsk the Falcon team.\n"
        for index in range(40)
    }
    create_files(cli_harness.documents, notes | {"other.md": "Nothing here."})

    def replace_term(request):
        assert len(set(re.findall(r"note\d+\.md", request.results[-1]))) == 40
        return build_call("replace_in_files", path="~/Documents", old_text="Falcon", new_text="Heron")

    cli_harness.server.enqueue_steps(
        build_call("search_files", path="~/Documents", query="falcon"), replace_term, "Renamed."
    )
    process = cli_harness.run_cli("run", "Rename Falcon to Heron.", "--json", stdin="y\n")
    (approval,) = [event for event in process.events if event["type"] == "approval"]
    assert process.returncode == 0
    assert approval["preview"].count("+Heron ships soon.") == 40
    renamed = {name: text.replace("Falcon", "Heron") for name, text in notes.items()}
    assert read_tree_texts(cli_harness.documents) == renamed | {"other.md": "Nothing here."}
