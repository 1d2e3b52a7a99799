"""The `convert_file` and `edit_pdf` tools."""

import os
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from desktop.agent.tool import Context, Plan, ToolError
from desktop.tools.changes.outputs import OutputFile, plan_outputs, resolve_output_path
from desktop.tools.diffs import diff
from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.base.generated import GeneratedFile
from desktop.tools.documents.formats import decode_plain_text, detect_kind
from desktop.tools.documents.pdf.editor import PdfEditRequest, Stamp, apply_pdf_edits
from desktop.tools.documents.reader import translate_parse_errors
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.files.output.sources import SourceReader
from desktop.tools.toolbox import Kit
lazy import desktop.tools.documents.conversion.converter as converter
lazy from desktop.tools.documents.conversion.libreoffice import convert_with_libreoffice

_LIBREOFFICE_EXTENSIONS = (".pdf", ".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp")


class ConversionTools:
    def __init__(self, kit: Kit) -> None:
        self.paths = kit.paths
        self.files = kit.files

    def convert_file(
        self, context: Context, path: str, output: str, max_pixels: Annotated[int, Field(ge=0)] = 0, sheet: str = ""
    ) -> Plan:
        """Convert to PDF, between CSV and Excel, or between picture formats.
        output's extension gives the format. max_pixels limits a picture's longer side. sheet: which goes to CSV."""
        output_path = resolve_output_path(self.paths, context, output)
        extension = get_extension(output_path)
        reader = SourceReader(self.paths, context)

        def create_plan() -> Plan:
            source_path = reader.resolve_source(path)
            name = os.path.basename(source_path)
            data = reader.read_source(path)
            if sheet and extension not in (".csv", ".tsv"):
                raise ToolError("sheet applies only to a .csv or .tsv output. For a PDF, select pages with edit_pdf.")
            is_typeset_markdown = extension == ".pdf" and get_extension(name) in converter.MARKDOWN_EXTENSIONS
            pictures = reader.read_pictures(decode_plain_text(data, name), source_path) if is_typeset_markdown else {}
            request = converter.ConversionRequest(data, name, extension, max_pixels, sheet, pictures)
            with translate_parse_errors(name):
                file = _convert_document(request, context)
            title = f"Convert {self.paths.show(source_path)} to {self.paths.show(output_path)}"
            if converter.RETYPESET_NOTICE in file.notice:  # A collapsed row on a shared card shows only the title.
                title += ", without its layout"
            return plan_outputs(self.files, title, [OutputFile(output_path, file.data, file.description)], file.notice)

        return reader.guard_plan(create_plan)

    def edit_pdf(
        self,
        context: Context,
        sources: list[str],
        output: str,
        pages: str = "",
        fields: dict[str, str | bool | int | float] | None = None,
        rotate: dict[str, int] | None = None,
        stamps: Sequence[Stamp] = (),
        split: bool = False,
    ) -> Plan:
        """Merge, split, reorder, rotate, fill or sign PDFs.
        Page numbers count through the joined sources. pages selects and orders, as "1-3,7". fields: form values by
        name. rotate: clockwise, as {"2-3": 90}. stamps: pictures, placed from the top left. split: a file a page."""
        output_path = resolve_output_path(self.paths, context, output)
        if not sources or get_extension(output_path) != ".pdf":
            raise ToolError("Give at least one PDF in sources, and an output that ends in .pdf.")
        reader = SourceReader(self.paths, context)

        def create_plan() -> Plan:
            request = PdfEditRequest(
                sources=[(os.path.basename(source), reader.read_source(source)) for source in sources],
                pages=pages,
                fields={name: str(value) for name, value in (fields or {}).items()},
                rotations=rotate or {},
                stamps=[(stamp, reader.read_source(stamp.path)) for stamp in stamps],
                should_split=split,
            )
            with translate_parse_errors(" or ".join(name for name, _ in request.sources)):
                files = run_in_worker(context.stopped, apply_pdf_edits, request)
            patch = diff("", _describe_edits(request, sources)).patch
            outputs = []
            for number, file in enumerate(files, 1):
                suffix = f"-{number:0{len(str(len(files)))}}" if split else ""
                path = resolve_output_path(self.paths, context, f"{output_path[:-4]}{suffix}{output_path[-4:]}")
                outputs.append(OutputFile(path, file.data, file.description, patch if number == 1 else ""))
            title = f"Split {self.paths.show(sources[0])}" if split else f"Save {self.paths.show(output_path)}"
            return plan_outputs(self.files, title, outputs, files[0].notice)

        return reader.guard_plan(create_plan)


def _convert_document(request: converter.ConversionRequest, context: Context) -> GeneratedFile:
    if request.extension in _LIBREOFFICE_EXTENSIONS and detect_kind(request.data, request.name) == "office":
        context.progress(f"Converting {request.name}")
        if data := convert_with_libreoffice(request.data, request.name, request.extension, context.stopped):
            is_pdf = request.extension == ".pdf"
            description = run_in_worker(context.stopped, converter.describe_pdf, data) if is_pdf else ""
            return GeneratedFile(data, "Converted with LibreOffice.", description)
    return run_in_worker(context.stopped, converter.convert_document, request)


def _describe_edits(request: PdfEditRequest, source_paths: Sequence[str]) -> str:
    lines = [f"From {path}" for path in source_paths]
    lines += [f"Pages {request.pages}"] if request.pages else []
    lines += [f"Rotate page {pages} by {degrees}°" for pages, degrees in request.rotations.items()]
    lines += [f"{name}: {value}" for name, value in request.fields.items()]
    lines += [f"Stamp {stamp.path} on page {stamp.page}" for stamp, _ in request.stamps]
    return "".join(f"{line}\n" for line in lines)
