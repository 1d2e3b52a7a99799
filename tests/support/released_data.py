"""Installs tests/fixtures/format_1, the data that the released version wrote, in a temporary home directory."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"


def read_fixture(name, home, mailbox=None):
    """Return the text of the fixture file `name` with its placeholders filled in."""
    values = {
        "home": home,
        "mail_username": mailbox.username if mailbox else "user@example.org",
        "imap_port": mailbox.server.ports["imaps"] if mailbox else 993,
    }
    text = (FIXTURE_DIRECTORY / name).read_text("utf-8")
    text = re.sub(r"\{\{inode (.+?)\}\}", lambda match: str((home / match[1]).lstat().st_ino), text)
    return re.sub(r"\{\{(\w+)\}\}", lambda match: str(values[match[1]]), text)


def install_released_data(home, mailbox=None):
    """Create the files and databases in `home`, and the mail messages in `mailbox` if it is given."""
    for name, entry in json.loads(read_fixture("files.json", home)).items():
        path = home / name
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif "text" in entry:
            path.write_bytes(entry["text"].encode())
            path.chmod(entry["mode"])
            os.utime(path, ns=(entry["mtime_ns"], entry["mtime_ns"]))
        else:
            path.mkdir(entry["mode"], exist_ok=True)
    for script in FIXTURE_DIRECTORY.glob("*.sql"):
        with closing(sqlite3.connect(home / ".sayso" / f"{script.stem}.db")) as connection:
            connection.executescript("PRAGMA synchronous = OFF;" + read_fixture(script.name, home, mailbox))
    if mailbox:
        for folder, messages in json.loads(read_fixture("mailbox.json", home)).items():
            mailbox.imap.create(folder)
            for message in messages:
                flags = " ".join(message["flags"])
                mailbox.imap.append(folder, f"({flags})", f'"{message["date"]}"', message["data"].encode())
