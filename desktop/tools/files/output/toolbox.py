"""The toolbox that converts files, edits PDF files, and creates and extracts archives."""

from collections.abc import Sequence

from desktop.agent.tool import Tool, make_scriptable, planned
from desktop.tools.files.output.archives import ArchiveTools
from desktop.tools.files.output.conversion import ConversionTools
from desktop.tools.toolbox import Kit, Toolbox


class OutputToolbox(Toolbox):
    def __init__(self, kit: Kit) -> None:
        super().__init__(kit)
        conversion = ConversionTools(kit)
        archives = ArchiveTools(kit)
        functions = (conversion.convert_file, conversion.edit_pdf, archives.create_archive, archives.extract_archive)
        self._tools = make_scriptable(planned(function, load_on_demand=True) for function in functions)

    def tools(self) -> Sequence[Tool]:
        return self._tools
