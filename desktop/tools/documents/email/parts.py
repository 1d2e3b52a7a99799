"""Parses a message's MIME tree and classifies its parts as text or attachments.

The tree is built from either the raw message or an IMAP BODYSTRUCTURE, and both give the same attachment names.
"""

import binascii
import email
import mimetypes
import ntpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.message import Message
from email.utils import decode_params, unquote
from typing import Any

lazy from asn1crypto import cms

from desktop.tools.documents.email.headers import decode_charset, decode_header_value, decode_surrogate_escapes
from desktop.tools.documents.email.outlook import parse_tnef
lazy from desktop.tools.documents.text.html import html_to_text

_REPORT_MEDIA_TYPES = ("message/delivery-status", "message/disposition-notification")
_SIGNATURE_MEDIA_TYPES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
_SMIME_MEDIA_TYPES = ("application/pkcs7-mime", "application/x-pkcs7-mime")
_TNEF_SIGNATURE = b"\x78\x9f\x3e\x22"
_TRANSFER_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    "base64": binascii.a2b_base64,
    "quoted-printable": binascii.a2b_qp,
}
_ENCRYPTED_NOTICE = b"[This mail is encrypted. Open it in a mail program that has the key.]"
_MAX_STUB_CHARACTERS = 2000  # excluding URLs


@dataclass
class MimePart:
    """A node in a MIME tree."""

    media_type: str
    charset: str = ""
    name: str = ""
    is_attachment: bool = False  # True if Content-Disposition is "attachment".
    is_inline_image: bool = False  # True for an image embedded in the text, such as a logo.
    has_soft_line_breaks: bool = False  # True for DelSp=yes: a trailing space marks a wrapped word or URL.
    children: list[MimePart] = field(default_factory=list)
    data: bytes = b""  # Set only when parsed from the raw message.
    omitted_bytes: int = 0  # The size of content that was not downloaded, in which case `data` is empty.
    section: str = ""  # Set only when parsed from a BODYSTRUCTURE, as is `transfer_encoding`.
    transfer_encoding: str = ""


def parse_mime_tree(message: Message) -> MimePart:
    for header, value in list(message.raw_items()):
        if header.lower() in ("content-type", "content-disposition") and not value.isascii():
            message.replace_header(header, decode_surrogate_escapes(value))
    parameters = [*(message.get_params() or ()), *(message.get_params(header="content-disposition") or ())]
    part = _create_part(
        message.get_content_type(),
        parameters,
        disposition=message.get_content_disposition(),
        content_id=message["content-id"],
    )
    payload: Any = message.get_payload() if message.is_multipart() else None
    if payload is None:
        if encoding := message["content-transfer-encoding"]:
            message.replace_header("content-transfer-encoding", str(encoding).strip(' \t\r\n";'))
        part.data = message.get_payload(decode=True) or b""  # type: ignore[assignment]
        if part.media_type.startswith("multipart/"):  # The declared boundary does not occur in the body.
            part.media_type = "text/plain"
        # A malformed container stays an ordinary attachment. Its parsers raise many types.
        with suppress(Exception):
            if children := _unpack_container(part):
                return MimePart("multipart/mixed", children=children)
    elif part.media_type.startswith("multipart/"):
        part.children = [parse_mime_tree(child) for child in payload]
        if part.media_type == "multipart/encrypted":
            part.children.insert(0, MimePart("text/plain", data=_ENCRYPTED_NOTICE))
    else:
        policy = message.policy.clone(max_line_length=0, linesep="\r\n", mangle_from_=False)
        part.data = b"".join(inner.as_bytes(policy=policy) for inner in payload)
        # RFC 2046 forbids these encodings for a message, so the standard parser does not decode them.
        if decode := _TRANSFER_DECODERS.get(str(message["content-transfer-encoding"]).strip().lower()):
            with suppress(binascii.Error):
                if not (decode is binascii.a2b_base64 and b":" in part.data):  # a header shows that the label is wrong
                    part.data = decode(part.data)
    return part


def _unpack_container(part: MimePart) -> list[MimePart]:
    """Return the parts inside an S/MIME or TNEF `part`, or an empty list for any other part."""
    if part.data.startswith(_TNEF_SIGNATURE):
        content = parse_tnef(part.data)
        children = [MimePart("text/plain", data=content.body.encode())] if content.body else []
        for name, data in content.attachments:
            media_type = mimetypes.guess_file_type(name)[0] or "application/octet-stream"
            children.append(MimePart(media_type, name=name, is_attachment=True, data=data))
        return children
    if part.media_type in _SMIME_MEDIA_TYPES or part.name.lower() == "smime.p7m":
        container = cms.ContentInfo.load(part.data)
        if container["content_type"].native.endswith("enveloped_data"):
            return [MimePart("text/plain", data=_ENCRYPTED_NOTICE), part]
        inner = email.message_from_bytes(container["content"]["encap_content_info"]["content"].native)
        if inner["content-type"]:  # Otherwise this is a signed file, such as invoice.pdf.p7m.
            return [parse_mime_tree(inner)]
    return []


def parse_body_structure(node: list[Any], section: str = "") -> MimePart:
    """Build the MIME tree from the IMAP BODYSTRUCTURE `node`, whose part number is `section`."""
    if isinstance(node[0], list):
        child_count = [isinstance(item, list) for item in node].index(False)
        children = [
            parse_body_structure(child, f"{section}.{number}".lstrip("."))
            for number, child in enumerate(node[:child_count], 1)
        ]
        return MimePart(f"multipart/{_decode_token(node[child_count])}", children=children)
    media_type = f"{_decode_token(node[0])}/{_decode_token(node[1])}"
    # The index of the disposition field depends on the media type (RFC 3501).
    disposition_index = 8
    if media_type.startswith("text/"):
        disposition_index = 9
    elif media_type == "message/rfc822":
        disposition_index = 11
    disposition = (
        node[disposition_index]
        if len(node) > disposition_index and isinstance(node[disposition_index], list)
        else [b"", None]
    )
    parameter_tokens = [
        (item or b"").decode("ascii", "surrogateescape") for item in (*(node[2] or ()), *(disposition[1] or ()))
    ]
    parameters: list[Any] = list(
        zip(map(str.lower, parameter_tokens[::2]), map(decode_surrogate_escapes, parameter_tokens[1::2]), strict=False)
    )
    if any("*" in name for name, _ in parameters):
        parameters = [(name, _unquote_parameter(value)) for name, value in decode_params([("", ""), *parameters])]
    part = _create_part(media_type, parameters, disposition=_decode_token(disposition[0]), content_id=node[3])
    part.section = section or "1"
    part.transfer_encoding = _decode_token(node[5])
    return part


def split_text_and_attachments(root: MimePart) -> tuple[list[MimePart], list[MimePart]]:
    """Return the text parts in order, and the attachments, each with a unique and safe file name."""
    text_parts = []
    attachments = []
    name_counts: dict[str, int] = {}
    for part in _iter_leaf_parts(root):
        if _is_text(part):
            text_parts.append(part)
        elif part.media_type not in _SIGNATURE_MEDIA_TYPES:
            name = sanitize_file_name(part.name) or f"attachment{_guess_extension(part.media_type)}"
            while name.casefold() in name_counts:
                name_counts[name.casefold()] += 1
                name = add_number_suffix(name, name_counts[name.casefold()])
            name_counts[name.casefold()] = 1
            attachments.append(replace(part, name=name))
    return text_parts, attachments


def sanitize_file_name(name: str) -> str:
    """Convert the untrusted `name` to a file name that is valid on every platform, not hidden, and has no directory."""
    name = "".join(char for char in re.split(r"[/\\]", " ".join(name.split()))[-1] if char.isprintable())
    name = re.sub(r'[<>:"|?*]', "_", name).strip(". ")
    stem, dot, extension = name.rpartition(".") if "." in name[-12:] else (name, "", "")
    stem = stem.encode()[:200].decode(errors="ignore")
    name = f"{stem}{dot}{extension}"
    return f"_{name}" if ntpath.isreserved(name) else name


def add_number_suffix(name: str, number: int) -> str:
    stem, dot, extension = name.rpartition(".") if "." in name else (name, "", "")
    return f"{stem} ({number}){dot}{extension}"


def _iter_leaf_parts(part: MimePart) -> Iterator[MimePart]:
    if not part.children:
        yield part
        return
    # Phones mark photos as inline but put them in multipart/mixed, where they are attachments.
    children = (
        [replace(child, is_inline_image=False) for child in part.children]
        if part.media_type == "multipart/mixed"
        else part.children
    )
    branches = [list(_iter_leaf_parts(child)) for child in children]
    if part.media_type != "multipart/alternative":
        yield from (leaf for branch in branches for leaf in branch)
        return
    # Only one alternative's text is used, but any alternative may contain attachments.
    alternatives = [[leaf for leaf in branch if _is_text(leaf)] for branch in branches]
    yield from max(alternatives, key=lambda alternative: _rank_alternative(alternative, alternatives[-1]))
    yield from (leaf for branch in branches for leaf in branch if not _is_text(leaf))


def _rank_alternative(alternative: list[MimePart], last_alternative: list[MimePart]) -> tuple[bool, bool]:
    """Return a sort key that prefers plain text, unless it is empty or only a stub for the HTML alternative."""
    data = b"".join(leaf.data for leaf in alternative).strip()
    is_plain_text = all(leaf.media_type == "text/plain" for leaf in alternative)
    is_stub = is_plain_text and _is_stub(alternative, last_alternative)
    return any(leaf.section for leaf in alternative) or bool(data and not is_stub), is_plain_text


def _is_stub(plain_parts: list[MimePart], html_parts: list[MimePart]) -> bool:
    """Return True if `plain_parts` only refer to the HTML alternative, or lack most of its words."""
    plain_text = _remove_urls(_decode_parts(plain_parts, "text/plain")).strip()
    if len(plain_text) < 200 and re.search(r"(?i)\bhtml\b|browser", plain_text):
        return True
    if len(plain_text) > _MAX_STUB_CHARACTERS or not (html := _decode_parts(html_parts, "text/html")):
        return False
    html_text = _remove_urls(html_to_text(html))
    html_words = set(re.findall(r"\w+", html_text.casefold()))
    missing_words = html_words.difference(re.findall(r"\w+", plain_text.casefold()))
    return len(html_text) > 2 * len(plain_text) + 50 or len(missing_words) > max(4, len(html_words) / 2)


def _decode_parts(parts: list[MimePart], media_type: str) -> str:
    return "".join(decode_charset(part.data, part.charset) for part in parts if part.media_type == media_type)


def _remove_urls(text: str) -> str:
    return re.sub(r"https?://\S+", "", text)


def _is_text(part: MimePart) -> bool:
    is_plain_text = (
        part.media_type in ("text/plain", "text/html", "text/enriched") and not part.name and not part.is_attachment
    )
    return is_plain_text or part.media_type in _REPORT_MEDIA_TYPES


def _create_part(
    media_type: str, parameters: Iterable[tuple[str, Any]], disposition: str | None, content_id: object
) -> MimePart:
    values = dict(parameters)
    name = values.get("filename") or values.get("name") or ""
    if isinstance(name, tuple):  # RFC 2231: the character set, the language, and the bytes as Latin-1
        name = decode_charset(name[2].encode("latin-1"), name[0]) if max(name[2], default="") <= "\xff" else name[2]
    charset = values.get("charset", "")
    is_attachment = disposition == "attachment"
    is_inline_image = bool(content_id) and media_type.startswith("image/") and not is_attachment
    charset = charset[2] if isinstance(charset, tuple) else charset
    return MimePart(
        media_type,
        charset=charset,
        name=decode_header_value(name),
        is_attachment=is_attachment,
        is_inline_image=is_inline_image,
        has_soft_line_breaks=str(values.get("delsp")).lower() == "yes",
    )


def _guess_extension(media_type: str) -> str:
    return mimetypes.guess_extension(media_type) or (".txt" if media_type.startswith("text/") else "")


def _unquote_parameter(value: Any) -> Any:
    return (*value[:2], unquote(value[2])) if isinstance(value, tuple) else unquote(value)


def _decode_token(value: bytes | None) -> str:
    return (value or b"").decode("latin-1").lower()
