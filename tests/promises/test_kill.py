"""Promise 4: a crash loses and repeats nothing. The `sayso` command gets SIGKILL at seeded points of a turn."""

import os
import signal
import subprocess
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from desktop.agent.messages import Reply, ToolResult, UserMessage
from desktop.store.database import Database
from desktop.tools.changes.journal import MIGRATIONS
from tests.support import files_fixtures
from tests.support.app_harness import MODELS, SAYSO_COMMAND
from tests.support.files_fixtures import create_files, read_tree_texts, snapshot_tree
from tests.support.mail_fixtures import build_mail, extract_mail_ids
from tests.support.model_steps import ScriptedReply, build_call
from tests.support.promise_fixtures import undo_all

pytestmark = pytest.mark.platforms("linux", "darwin")

KILLER_DIRECTORY = Path(files_fixtures.__file__).with_name("killer")
PROMPT = "Tidy up, and tell Ann."
ORIGINAL_TEXTS = {name: f"The old {name}\n" for name in ("a.txt", "b.txt", "c.md", "d.md", "e.log", "f.csv")}
EDITED_TEXTS = {ORIGINAL_TEXTS[name]: ORIGINAL_TEXTS[name].replace("old", "new") for name in ("c.md", "d.md")}
# Each value is (text in the first crash point of the phase, text in its last crash point, number of kills).
PHASES = {
    "migration": ("sql", "INSERT INTO migrations VALUES ('002", 3),
    "streaming": ('"type": "text"', '"name": "move_files"', 2),
    "card": ('"type": "approval"', "'Decision'", 2),
    "batch": ("'Decision'", '"name": "send_mail"', 6),
    "send": ("smtp 'mail'", '"text": "Done."', 4),
    "undo": ("imap", "Undone", 3),
}


def choose_next_step(request):
    """Choose the step from the number of tool results, so that the script can continue after any crash."""
    if not request.results:
        return build_call("search_mail")
    if len(request.results) == 1:
        calls = [
            build_call("move_files", moves=[{"from": "a.txt", "to": "b.txt"}, {"from": "b.txt", "to": "a.txt"}]),
            build_call("edit_file", path="c.md", old_text="old", new_text="new"),
            build_call("replace_in_files", path="d.md", old_text="old", new_text="new"),
            build_call("write_file", path="reports/new.txt", content="A report"),
            build_call("copy_files", moves=[{"from": "f.csv", "to": "copies/"}]),
            build_call("trash_files", paths=["e.log"]),
            build_call("organize_mail", ids=extract_mail_ids(request.results[0]), action="move", folder="Filed"),
        ]
        return ScriptedReply("I will tidy these up, and then write to Ann.", calls, "First the files.")
    if len(request.results) == 8:
        return build_call("send_mail", to=["ann@example.com"], subject="Tidied", body="All done.")
    return "Done."


class CrashScenario:
    """A turn that changes files, moves mail and sends mail, with the checks to run after it is killed."""

    def __init__(self, harness, mail, log_path):
        self.harness = harness
        self.mail = mail
        self.log_path = log_path
        create_files(harness.documents, ORIGINAL_TEXTS)
        mail.add_messages(build_mail("One"), build_mail("Two"))
        self.initial_state = self.snapshot_state()
        harness.server.default_step = choose_next_step

    def snapshot_state(self):
        mailbox = {folder: mails for folder, mails in self.mail.take_snapshot().items() if folder != "Sent"}
        return snapshot_tree(self.harness.documents), mailbox

    async def run_phase(self, phase, model, kill_at=-1):
        """Run the command for `phase`, killing it at index `kill_at` (-1 for never). Return the logged crash points."""
        harness = self.harness
        arguments = ["run", PROMPT, "--json", "--model", model]
        self.mail.sent.clear()
        if phase == "undo":
            harness.new_chat().model = model
            assert (await harness.run_turn(PROMPT)).reason == "answer"
            arguments = ["undo", harness.session.id]
        await harness.close()
        if phase == "migration":
            self._create_first_schema_journal()
        environment = {"KILL_LOG": str(self.log_path), "KILL_FROM": PHASES[phase][0], "KILL_AT": str(kill_at)}
        environment["PYTHONPATH"] = f"{KILLER_DIRECTORY}{os.pathsep}{os.environ['PYTHONPATH']}"
        process = subprocess.run(
            [*SAYSO_COMMAND, *arguments], input=b"y\ny\n", capture_output=True, env=os.environ | environment
        )
        assert (process.returncode == -signal.SIGKILL) == (kill_at >= 0), process.stderr
        return self.log_path.read_text().splitlines()

    def assert_every_file_is_whole(self):
        """Assert that, before any recovery, each file has either its original or its edited content."""
        texts = read_tree_texts(self.harness.documents) | read_tree_texts(
            self.harness.home / ".local/share/Trash/files"
        )
        assert all({original, EDITED_TEXTS.get(original)} & {*texts.values()} for original in ORIGINAL_TEXTS.values())
        visible = {text for name, text in texts.items() if ".sayso-" not in name}
        assert visible <= {*ORIGINAL_TEXTS.values(), *EDITED_TEXTS.values(), "A report"}

    async def recover_and_verify(self, model, should_resume):
        """Continue the chat by resuming it (as the window does) or with a new message (as in a terminal), then undo."""
        harness = self.harness
        chats = self.harness.assistant.chats
        assert not harness.assistant.database.corruption_message
        assert all(chats.load_messages(chat.id) for chat in chats.list_chats())
        session = harness._session = harness.assistant.open_session(
            chats.list_chats()[0].id if chats.list_chats() else None
        )
        session.model = model
        sent_count = len(self.mail.sent)
        turn = await harness.run_turn(None if should_resume and session.history.find_last(UserMessage) else "Carry on.")
        assert turn.reason == "answer", turn.notices
        messages = session.history.messages
        calls = [call.id for message in messages if isinstance(message, Reply) for call in message.calls]
        results = [message for message in messages if isinstance(message, ToolResult)]
        assert sorted(calls) == sorted(result.call_id for result in results)
        expected_sent_counts = {"done": 1, "denied": 0, "interrupted": sent_count}
        assert results[-1].status in expected_sent_counts
        assert len(self.mail.sent) == expected_sent_counts[results[-1].status]
        assert await undo_all(harness) == []
        assert self.snapshot_state() == self.initial_state
        assert (await harness.assistant.load_tool_services()).journal.list_actions("old"), (
            "the migration lost an action"
        )

    def _create_first_schema_journal(self):
        data_directory = self.harness.settings_path.parent
        for path in data_directory.glob("*.db*"):
            path.unlink()
        with closing(Database(data_directory / "journal.db", dict(list(MIGRATIONS.items())[:1]))) as database:
            database.execute_sql(
                "INSERT INTO actions VALUES (1, 'old', 'turn', 'call', 'sent', 'Send', 0, 'done', '', '[]')"
            )


def count_phase_points(crash_points, start_marker, end_marker):
    start = next(index for index, name in enumerate(crash_points) if start_marker in name)
    return next(index for index, name in enumerate(crash_points[start:]) if end_marker in name) + 1


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 10))])
async def test_twenty_kills_lose_nothing_and_repeat_nothing(harness, mail, tmp_path, seed):
    random = Random(seed)
    scenario = CrashScenario(harness, mail, tmp_path / "crash_points.log")
    assert sum(kill_count for _, _, kill_count in PHASES.values()) == 20
    for phase, (start_marker, end_marker, kill_count) in PHASES.items():
        if phase in ("migration", "undo"):  # an uninterrupted run lists the crash points
            crash_points = await scenario.run_phase(phase, MODELS[0])
            await scenario.recover_and_verify(MODELS[1], should_resume=False)
        for kill_index in random.sample(range(count_phase_points(crash_points, start_marker, end_marker)), kill_count):
            killed_model, recovery_model = random.sample(MODELS, 2)
            print(phase, kill_index, (await scenario.run_phase(phase, killed_model, kill_index))[-3:])
            scenario.assert_every_file_is_whole()
            await scenario.recover_and_verify(recovery_model, should_resume=random.random() < 0.5)
