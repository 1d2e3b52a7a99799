"""The entry points for editing a Word file."""

from desktop.tools.documents.base.edits import EditedDocument, TextEditOptions
from desktop.tools.documents.base.template_fields import TemplateFields
from desktop.tools.documents.office import open_package
from desktop.tools.documents.ooxml.properties import replace_in_properties
from desktop.tools.documents.word.editor import get_story_text, replace_word_text, sync_links_after_edit
from desktop.tools.documents.word.reader import list_text_parts
from desktop.tools.documents.word.revisions import RevisionTracker
from desktop.tools.documents.word.search import strip_object_marks, strip_reader_marks
from desktop.tools.documents.word.table_editor import edit_table
from desktop.tools.documents.word.template import fill_word_template


def replace_text(data: bytes, name: str, old_text: str, new_text: str, options: TextEditOptions) -> EditedDocument:
    package = open_package(data, name)
    tracker = RevisionTracker(package, options.author, options.track_changes)
    if "|" not in old_text:  # A table edit compares cells as `read_file` shows them.
        old_text, new_text = strip_object_marks(package, old_text, new_text)
    plain_old_text, plain_new_text = strip_reader_marks(old_text), strip_reader_marks(new_text)
    if plain_old_text == old_text:
        plain_new_text = new_text
    with sync_links_after_edit(package):
        if "|" not in old_text or not edit_table(tracker, plain_old_text, plain_new_text, options):
            replace_word_text(tracker, old_text, plain_new_text, options)
    tracker.assign_ids()
    if tracker.is_enabled:  # The properties stay unchanged, because the edit may yet be rejected.
        notes = [f"The change is tracked under the name {options.author}."] if old_text != new_text else []
    else:
        notes = replace_in_properties(
            package,
            [(plain_old_text, plain_new_text)],
            lambda text: any(text in get_story_text(package.get_xml(part)) for part in list_text_parts(package)),
        )
    # `write_file` must not replace a file that has revisions or comments, because markdown cannot express them.
    is_generated = package.is_generated_by_app and not tracker.is_enabled and not options.comment
    return EditedDocument(package.to_bytes(mark_generated=is_generated), tuple(notes))


def fill_template(data: bytes, name: str, fields: TemplateFields) -> EditedDocument:
    package = open_package(data, name)
    fill_word_template(package, fields)
    return EditedDocument(package.to_bytes(mark_generated=False))
