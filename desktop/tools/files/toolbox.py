"""The toolbox that reads, searches and writes individual files."""

from collections.abc import Sequence

from desktop.agent.tool import Tool, make_scriptable, planned
from desktop.tools.files.browse import FileBrowseTools
from desktop.tools.files.document_tools import DocumentTools
from desktop.tools.files.read import FileReadTools
from desktop.tools.files.settings import DOCUMENTS_SECTION
from desktop.tools.files.write import FileWriteTools
from desktop.tools.toolbox import Kit, Toolbox


class FileToolbox(Toolbox):
    settings_sections = (DOCUMENTS_SECTION,)

    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        read_tools = FileReadTools(kit)
        browse_tools = FileBrowseTools(kit)
        write_tools = FileWriteTools(kit)
        document_tools = DocumentTools(write_tools)
        self._tools = make_scriptable(
            [
                planned(read_tools.read_file, reads=True),
                planned(browse_tools.list_files, reads=True),
                planned(browse_tools.search_files, reads=True),
                planned(write_tools.write_file),
                planned(write_tools.edit_file),
                planned(write_tools.edit_cells),
                planned(document_tools.append_rows),
                planned(document_tools.edit_sheet, load_on_demand=True),
                planned(document_tools.fill_template, load_on_demand=True),
            ]
        )

    def tools(self) -> Sequence[Tool]:
        return self._tools
