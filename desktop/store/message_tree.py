"""The branch structure of one chat. Branches fork only at user messages, because a retry resends the message."""

from collections import defaultdict

from desktop.store.chat_writes import read_message_tree
from desktop.store.database import Database


def has_forks(database: Database, chat_id: str) -> bool:
    """Return True if the chat has several branches. This is much faster than building a `MessageTree`."""
    if database.write_queue.get_pending(chat_id):
        return any(len(children) > 1 for children in MessageTree(database, chat_id).child_ids.values())
    query = "SELECT count(*) > count(DISTINCT ifnull(parent, 0)) FROM messages WHERE chat = ?"
    return bool(database.read(query, chat_id)[0][0])


class MessageTree:
    """The parent and child ids of a chat's messages. A position is an index into the current branch."""

    def __init__(self, database: Database, chat_id: str) -> None:
        head_id, messages = read_message_tree(database, chat_id, with_bodies=False)
        self.parent_ids = {message_id: parent_id for message_id, (parent_id, _, _) in messages.items()}
        self.child_ids: defaultdict[int | None, list[int]] = defaultdict(list)
        for message_id in sorted(self.parent_ids):
            self.child_ids[self.parent_ids[message_id]].append(message_id)
        self.branch_ids = self.get_path_to(head_id)  # message ids, by position

    def get_path_to(self, message_id: int | None) -> list[int]:
        """Return the ids from the first message of the chat to `message_id`, inclusive."""
        path = []
        while message_id is not None:
            path.append(message_id)
            message_id = self.parent_ids[message_id]
        return path[::-1]

    def get_fork_versions(self) -> dict[int, tuple[int, int]]:
        """Return (index of the current version, version count) for each position at which the chat forks."""
        siblings_by_id = {
            message_id: sibling_ids
            for sibling_ids in self.child_ids.values()
            if len(sibling_ids) > 1
            for message_id in sibling_ids
        }
        return {
            position: (siblings_by_id[message_id].index(message_id), len(siblings_by_id[message_id]))
            for position, message_id in enumerate(self.branch_ids)
            if message_id in siblings_by_id
        }

    def find_sibling_leaf(self, position: int, offset: int) -> int:
        """Return the last message id of the version that is `offset` versions away from the one at `position`."""
        sibling_ids = self.child_ids[self.parent_ids[self.branch_ids[position]]]
        return self.find_leaf(sibling_ids[sibling_ids.index(self.branch_ids[position]) + offset])

    def find_leaf(self, message_id: int) -> int:
        """Return the last message id of the newest branch that contains `message_id`."""
        while self.child_ids.get(message_id):
            message_id = self.child_ids[message_id][-1]
        return message_id
