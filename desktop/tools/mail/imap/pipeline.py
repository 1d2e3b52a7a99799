"""Read-only commands in many folders, pipelined so that they share round trips."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from desktop.tools.mail.imap import syntax
from desktop.tools.mail.imap.client import ImapConnection, filter_fetch_results
from desktop.tools.mail.imap.folders import encode_folder_name
from desktop.tools.mail.imap.syntax import FetchResult, ImapArgument


@dataclass
class FolderReply:
    """The merged responses to the commands for one folder."""

    uid_validity: int = 0  # 0 if the folder could not be opened
    message_count: int = 0
    is_refused: bool = False  # the server refused at least one command
    uids: list[int] = field(default_factory=list)  # the search hits, in ascending order
    messages: dict[int, FetchResult] = field(default_factory=dict)


def search_folders(
    imap: ImapConnection, folders: Iterable[str], searches: Sequence[Sequence[ImapArgument]]
) -> dict[str, FolderReply]:
    """Return the union of the hits of `searches` in each of `folders`. The criteria must be ASCII."""
    commands = [b"UID SEARCH UNDELETED " + syntax.encode_command_lines(criteria)[0] for criteria in searches]
    return _run_in_folders(imap, dict.fromkeys(folders, commands))


def fetch_from_folders(
    imap: ImapConnection, uids_by_folder: Mapping[str, Iterable[int]], items: str
) -> dict[str, FolderReply]:
    """Fetch `items` for the UIDs of each folder. A folder with no UIDs is omitted from the result."""
    commands_by_folder = {
        folder: [f"UID FETCH {uid_set} (UID FLAGS {items})".encode() for uid_set in syntax.format_uid_sets(uids)]
        for folder, uids in uids_by_folder.items()
    }
    return _run_in_folders(imap, {folder: commands for folder, commands in commands_by_folder.items() if commands})


def fetch_individually(
    imap: ImapConnection, items_by_folder: Mapping[str, Mapping[int, str]]
) -> dict[str, FolderReply]:
    """Fetch different items for each message. The inner key of `items_by_folder` is the UID."""
    commands_by_folder = {
        folder: [f"UID FETCH {uid} (UID FLAGS {items})".encode() for uid, items in items_by_uid.items()]
        for folder, items_by_uid in items_by_folder.items()
    }
    return _run_in_folders(imap, commands_by_folder)


def _run_in_folders(imap: ImapConnection, commands_by_folder: Mapping[str, list[bytes]]) -> dict[str, FolderReply]:
    groups = [
        [f"EXAMINE {encode_folder_name(folder)}".encode(), *commands] for folder, commands in commands_by_folder.items()
    ]
    replies = {}
    for folder, (successes, responses) in zip(commands_by_folder, imap.run_pipelined(groups), strict=True):
        if not successes[0]:  # some servers leave the previous folder selected, so the other responses are not valid
            replies[folder] = FolderReply(is_refused=True)
            continue
        replies[folder] = FolderReply(
            uid_validity=int(responses.get("UIDVALIDITY", [0])[-1]),
            message_count=int(responses.get("EXISTS", [0])[-1]),
            is_refused=not all(successes),
            uids=sorted({int(uid) for line in responses.get("SEARCH", ()) if line for uid in line.split()}),
            messages=filter_fetch_results(syntax.parse_fetch_response(responses.get("FETCH", ()))),
        )
    return replies
