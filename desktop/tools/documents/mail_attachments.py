"""Takes one attachment out of a saved mail. This runs in the worker process."""

from desktop.agent.tool import ToolError
from desktop.tools.documents.email.message import ParsedMessage
from desktop.tools.documents.email.outlook import list_msg_attachments
from desktop.tools.documents.formats import detect_kind
from desktop.tools.documents.office import OfficeContainer


def extract_attachment(data: bytes, name: str, attachment_name: str) -> tuple[str, bytes]:
    """Return the name and content of the attachment `attachment_name` of the .eml or .msg file `data`."""
    if detect_kind(data, name) == "mail":
        part = ParsedMessage(data).get_attachment(attachment_name)
        return part.name, part.data
    if not OfficeContainer(data, name).has_ole_stream("__properties_version1.0"):
        raise ToolError(f"{name} is not an .eml or .msg file. Read it without attachment.")
    attachments = list_msg_attachments(data)
    for candidate_name, content in attachments:
        if candidate_name.casefold() == attachment_name.casefold():
            if content is None:
                raise ToolError(f"{candidate_name} is a link or an embedded object. Open the mail in Outlook.")
            return candidate_name, content
    names = ", ".join(repr(candidate_name) for candidate_name, _ in attachments) or "none"
    raise ToolError(f"{name} has no attachment named {attachment_name!r}. It has: {names}.")
