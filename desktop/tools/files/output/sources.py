"""Reads the files from which an output is generated, and adds the approval that reading them needs to its plan."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from desktop.agent.tool import AccessRefusedError, Context, Plan, ToolCancelledError, ToolError
from desktop.common.formatting import format_size
from desktop.tools.access import raise_error, read_plan
from desktop.tools.disk.filesystem import is_file
from desktop.tools.disk.paths import Paths
from desktop.tools.files.read import read_file_bytes
lazy from desktop.tools.documents.markdown.blocks import list_picture_sources

MAX_TOTAL_SOURCE_BYTES = 500_000_000  # per call, because the files are held in memory until approval


class SourceReader:
    """Reads the sources of one tool call. Use it only inside the function passed to `guard_plan`."""

    def __init__(self, paths: Paths, context: Context) -> None:
        self.paths = paths
        self.context = context
        self._source_paths: list[str] = []
        self._total_bytes = 0

    def resolve_source(self, raw_path: str) -> str:
        """Resolve `raw_path`, and record that the plan needs read access to it."""
        self._source_paths.append(path := self.paths.resolve(raw_path, self.context))
        return path

    def read_source(self, raw_path: str) -> bytes:
        data = read_file_bytes(self.paths, self.resolve_source(raw_path))
        self._total_bytes += len(data)
        if self._total_bytes > MAX_TOTAL_SOURCE_BYTES:
            raise ToolError(f"These files are over the limit of {format_size(MAX_TOTAL_SOURCE_BYTES)}. Use fewer.")
        return data

    def read_pictures(self, markdown: str, document_path: str) -> dict[str, bytes]:
        """Map each picture source in `markdown` to its contents.

        A relative source is looked up next to `document_path` first, and then like any other relative path.
        """
        pictures = {}
        for source in list_picture_sources(markdown):
            if "://" in source or source.startswith("data:"):
                raise ToolError(f"The picture {source[:100]} is not a file. Save it with download_file first.")
            sibling_path = self.paths.resolve(
                os.path.join(os.path.dirname(document_path), os.path.expanduser(source)), self.context
            )
            pictures[source] = self.read_source(sibling_path if is_file(sibling_path) else source)
        return pictures

    def guard_plan[P: Plan](self, create_plan: Callable[[], P]) -> P | Plan:
        """Return the result of `create_plan`, with read effects for the sources that it used.

        An error can disclose a source's contents, so it is deferred until read access is approved.
        """
        try:
            plan = create_plan()
        except ToolError as error:
            if isinstance(error, (ToolCancelledError, AccessRefusedError)) or not self._source_paths:
                raise
            return read_plan(self.paths, list(dict.fromkeys(self._source_paths)), partial(raise_error, error))
        effects = tuple(map(self.paths.get_read_effect, dict.fromkeys(self._source_paths)))
        secret_paths = ", ".join(self.paths.show(effect.target) for effect in effects if effect.always_ask)
        warning = f"This includes {secret_paths}, which may hold passwords or keys." if secret_paths else ""
        return replace(plan, effects=(*plan.effects, *effects), warning=f"{plan.warning} {warning}".strip())
