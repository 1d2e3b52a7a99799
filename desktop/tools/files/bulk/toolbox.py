"""The toolbox for bulk file operations, each of which needs one approval request."""

from collections.abc import Sequence

from desktop.agent.history import History
from desktop.agent.messages import ContextMessage
from desktop.agent.tool import Tool, make_scriptable, planned
from desktop.common.threads import run_in_thread
from desktop.tools.files.bulk.duplicates import DuplicateTools
from desktop.tools.files.bulk.move import FileMoveTools
from desktop.tools.files.bulk.replace import TextReplaceTools
from desktop.tools.toolbox import Kit, Toolbox


class BulkFileToolbox(Toolbox):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        move_tools = FileMoveTools(kit)
        self._tools = make_scriptable(
            [
                planned(move_tools.move_files),
                planned(move_tools.copy_files, load_on_demand=True),
                planned(move_tools.trash_files),
                planned(TextReplaceTools(kit).replace_in_files, load_on_demand=True),
                planned(DuplicateTools(kit).find_duplicates, reads=True, load_on_demand=True),
            ]
        )

    def tools(self) -> Sequence[Tool]:
        return self._tools

    async def before_turn(self, history: History) -> None:
        # Another process may have crashed since this one started.
        await run_in_thread(self.kit.journal.recover_interrupted_actions)
        crash_notices = self.kit.journal.pop_crash_notices(history.chat_id)
        if crash_notices:
            text = f"A crash cut these short. What was done stands, and the user can undo it: {crash_notices}"
            history.add(ContextMessage(text, is_private=True))
