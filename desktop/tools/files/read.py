"""The `read_file` tool."""

import os
from typing import Annotated

from pydantic import Field

from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.tools.access import read_plan
from desktop.tools.disk.filesystem import is_cloud_placeholder
from desktop.tools.disk.paths import Paths
from desktop.tools.documents.reader import MAX_DOCUMENT_BYTES, check_size, read_document, translate_parse_errors
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.toolbox import Kit
lazy from desktop.tools.documents.mail_attachments import extract_attachment


class FileReadTools:
    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths

    def read_file(
        self,
        context: Context,
        path: str,
        offset: Annotated[int, Field(ge=0)] = 0,
        limit: Annotated[int, Field(ge=0)] = 0,
        raw: bool = False,
        encoding: str = "",
        pictures: bool = False,
        attachment: str = "",
    ) -> Plan:
        """Read text, PDF, Office, mail or image files. offset (from 1) and limit count lines, or PDF pages.
        raw gives HTML source."""
        resolved_path = self.paths.resolve(path)

        def run(context: Context) -> ToolOutput:
            data = read_file_bytes(self.paths, resolved_path)
            name = os.path.basename(resolved_path)
            if attachment:
                with translate_parse_errors(name):
                    name, data = run_in_worker(context.stopped, extract_attachment, data, name, attachment)
            return read_document(
                data,
                name,
                offset,
                limit,
                context.max_result_characters,
                context.stopped,
                encoding=encoding,
                raw=raw,
                image_mode="all" if pictures else "unreliable",
            )

        return read_plan(self.paths, [resolved_path], run)


def read_file_bytes(paths: Paths, path: str, max_bytes: int = MAX_DOCUMENT_BYTES) -> bytes:
    """Return the contents of the resolved `path`. Raise ToolError for a cloud placeholder or over `max_bytes`."""
    directory, name = os.path.split(path)
    if is_cloud_placeholder(path) or (
        not os.path.lexists(path) and os.path.lexists(os.path.join(directory, f".{name}.icloud"))
    ):
        raise ToolError(f"{paths.show(path)} is only a placeholder for a file in the cloud. Download it first.")
    with paths.open_for_reading(path) as file:
        check_size(os.fstat(file.fileno()).st_size, paths.show(path), max_bytes)
        return file.read()
