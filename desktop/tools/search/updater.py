"""Updates the whole index, for `sayso index` and the background indexer."""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from desktop.agent.tool import Context, ToolError
from desktop.settings.file import SettingsFile
from desktop.settings.secret_store import SecretStore
from desktop.tools.disk.paths import Paths
from desktop.tools.mail.accounts.registry import AccountClient, AccountRegistry
from desktop.tools.mail.errors import LoginRefusedError
from desktop.tools.mail.mailbox.message_ids import MailIdRegistry
from desktop.tools.search.file_search import FileSource
from desktop.tools.search.file_sync import FileSync
from desktop.tools.search.index import SearchIndex, run_with_index
from desktop.tools.search.mail_source import MailSource, purge_removed_accounts
from desktop.tools.search.scope import DirectoryScope, list_indexed_account_names
from desktop.tools.search.settings import INDEX_DIRECTORY_NAME

TEMPORARY_INDEX_PREFIX = "temporary-index-"
_TEMPORARY_INDEX_MAX_AGE_SECONDS = 6 * 3600  # an older one was left by a crash


class IndexUpdater:
    """Owns the mail connections that indexing uses, which are separate from those of the mail tools."""

    def __init__(self, data_directory: Path, paths: Paths, settings: SettingsFile, secret_store: SecretStore) -> None:
        self.index_directory = data_directory / INDEX_DIRECTORY_NAME
        self._data_directory = data_directory
        self._paths = paths
        self._settings = settings
        self._accounts = AccountRegistry(settings, secret_store)
        self._login_errors: dict[str, ToolError] = {}  # by account name

    @cached_property
    def id_registry(self) -> MailIdRegistry:
        return MailIdRegistry(self._data_directory, self._accounts)

    def list_accounts(self) -> list[AccountClient]:
        """Return the accounts whose mail the index may hold."""
        names = list_indexed_account_names(self._settings.current)
        return [
            account for account in self._accounts.list_accounts() if account.name in names and account.settings.imap
        ]

    def purge_revoked(self, index: SearchIndex, scope: DirectoryScope) -> None:
        """Remove the files outside `scope`, and the mail of removed or excluded accounts."""
        FileSync(index, self._paths, scope, Context()).purge_revoked_files()
        purge_removed_accounts(index, self.list_accounts())
        for directory in self._data_directory.glob(f"{TEMPORARY_INDEX_PREFIX}*"):
            with suppress(FileNotFoundError):
                if time.time() - directory.stat().st_mtime > _TEMPORARY_INDEX_MAX_AGE_SECONDS:
                    shutil.rmtree(directory)

    def update_files(
        self, scope: DirectoryScope, changed_paths: Sequence[str], context: Context, *, retries_skipped: bool = False
    ) -> list[str]:
        """Update the files at or below `changed_paths`, and return notices about those that are not covered."""

        def update_index(index: SearchIndex) -> list[str]:
            self.purge_revoked(index, scope)
            sync = FileSync(index, self._paths, scope, context)
            # A corrupt or deleted index is empty by now, and needs all files and not only the changed ones.
            for path in changed_paths if index.catalog.count_documents() else scope.roots:
                sync.scan_path(path, retries_skipped=retries_skipped)
            sync.index_stale_files()
            index.commit_changes()
            return FileSource(index, self._paths, scope, changed_paths, context, is_watched=True).list_notices()

        return run_with_index(self.index_directory, update_index)

    def update_mail(self, context: Context) -> tuple[list[str], bool]:
        """Update all mail. Return notices about what is not covered, and whether every account could be read.

        An account that refused its login is not tried again, because repeated attempts can lock it.
        """
        accounts = [account for account in self.list_accounts() if account.name not in self._login_errors]

        def update_index(index: SearchIndex) -> tuple[list[str], bool]:
            source = MailSource(index, self.id_registry, accounts, context)
            source.errors |= self._login_errors
            source.update_index()
            index.commit_changes()
            self._login_errors = {
                name: error for name, error in source.errors.items() if isinstance(error, LoginRefusedError)
            }
            return source.list_notices(), not source.errors

        return run_with_index(self.index_directory, update_index) if self.list_accounts() else ([], True)

    def check_integrity(self) -> None:
        """Read the whole index, and discard whatever is corrupt so that the next update rebuilds it."""
        run_with_index(self.index_directory, SearchIndex.check_integrity)

    def close(self) -> None:
        self._accounts.close()
        if "id_registry" in vars(self):
            self.id_registry.database.close()
