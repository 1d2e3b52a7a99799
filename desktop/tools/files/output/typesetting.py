"""Plans `write_file` for PDF files and presentations."""

import os
from dataclasses import replace

from desktop.agent.approval.previews import FormField
from desktop.agent.tool import Context, Plan
from desktop.tools.documents.conversion.markdown import generate_from_markdown
from desktop.tools.documents.reader import translate_parse_errors
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.files.file_edit import FileEditPlanner
from desktop.tools.files.output.sources import SourceReader

TYPESET_EXTENSIONS = (".pdf", ".pptx")


def plan_typesetting(planner: FileEditPlanner, context: Context, path: str, content: str, template: str) -> Plan:
    """Plan to generate `path` from the markdown `content`. `template` is the path of a presentation, or empty."""
    edit = planner.begin_edit(context, path, lambda data, _: data)
    name = os.path.basename(edit.path)

    def create_plan(content: str, sources: SourceReader) -> Plan:
        pictures = sources.read_pictures(content, edit.path)
        template_data = sources.read_source(template) if template else b""
        with translate_parse_errors(template or name):
            file, preview = run_in_worker(
                context.stopped, generate_from_markdown, edit.old_content, name, content, pictures, template_data
            )
        plan = planner.build_plan(replace(edit, new_content=file.data), file.data, preview, notice=file.notice)
        return replace(
            plan,
            warning=f"{plan.warning} {file.notice}".strip(),
            fields=(FormField("content", "The whole file, as markdown", content, "text"),),
            revise=lambda values: create_guarded_plan(values["content"]),
        )

    def create_guarded_plan(content: str) -> Plan:
        sources = SourceReader(planner.paths, context)
        return sources.guard_plan(lambda: create_plan(content, sources))

    return create_guarded_plan(content)
