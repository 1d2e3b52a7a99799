"""Planning for the `save_mail` tool."""

from desktop.agent.tool import Context, Plan, ToolError
from desktop.tools.changes.executor import FileChanges
from desktop.tools.changes.outputs import OutputFile, plan_outputs, resolve_output_path
from desktop.tools.documents.base.file_types import get_extension
from desktop.tools.documents.base.generated import GeneratedFile
from desktop.tools.documents.conversion.converter import ConversionRequest, convert_document
from desktop.tools.documents.reader import translate_parse_errors
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.mail.mailbox.message_ids import MailIdRegistry
from desktop.tools.mail.mailbox.read import load_message


def plan_mail_export(
    files: FileChanges, id_registry: MailIdRegistry, context: Context, mail_id: str, path: str
) -> Plan:
    """Download the message `mail_id`, and plan to save it in the format that the extension of `path` names."""
    output_path = resolve_output_path(files.paths, context, path)
    if (extension := get_extension(output_path)) not in (".eml", ".pdf", ".txt"):
        raise ToolError("Give a path that ends in .eml (the whole mail, with its attachments), .pdf or .txt.")
    message = load_message(id_registry, mail_id)
    file = GeneratedFile(message.data)
    if extension != ".eml":
        with translate_parse_errors(mail_id):
            request = ConversionRequest(message.data, "mail.eml", extension)
            file = run_in_worker(context.stopped, convert_document, request)
    output = OutputFile(output_path, file.data, f"“{message.fingerprint.subject}”")
    return plan_outputs(files, f"Save a mail as {files.paths.show(output_path)}", [output], file.notice)
