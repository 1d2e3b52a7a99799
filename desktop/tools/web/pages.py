"""Converts downloaded bytes to a page's main text, a document's text or an image."""

import codecs
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

lazy from lxml import etree, html

from desktop.agent.messages import Attachment
from desktop.tools.documents.formats import decode_plain_text, detect_kind
from desktop.tools.documents.reader import extract_document_text, read_document, translate_parse_errors
from desktop.tools.documents.text.html import html_to_text
from desktop.tools.documents.worker import run_in_worker
from desktop.tools.web.main_content import extract_main_content

# A page that has scripts and less text than this probably needs JavaScript to render.
MIN_RENDERED_CHARACTERS = 200
_META_CHARSET_PATTERN = re.compile(rb"""<meta\b[^<>]*charset\s*=\s*["']?(?!utf-?16)([\w-]+)""", re.IGNORECASE)
# Browsers keep parsing after these closing tags, but lxml stops.
_CLOSING_TAG_PATTERN = re.compile(r"</(?:body|html)\s*>", re.IGNORECASE)
_REFRESH_URL_PATTERN = re.compile(r"""url\s*=\s*['"]?([^'"]+)""", re.IGNORECASE)
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# <head> is not listed, because lxml puts the content there if a page omits <body>.
_INVISIBLE_TAGS = ("title", "script", "style", "template", "svg")


@dataclass(frozen=True)
class DownloadResult:
    """The final HTTP response of a download."""

    url: str  # after redirects
    status: int = 200
    media_type: str = "text/html"
    charset: str | None = "utf-8"
    data: bytes = b""


@dataclass(frozen=True)
class WebPage:
    """The content extracted from a `DownloadResult`."""

    text: str = ""
    title: str = ""
    needs_scripts: bool = False
    images: tuple[Attachment, ...] = ()


def read_page(download: DownloadResult, stopped: threading.Event) -> WebPage:
    """Extract the content of `download` according to its detected format. This function blocks."""
    name = "The download"  # no extension, because a URL does not reliably indicate the format
    kind = detect_kind(download.data, name)
    if kind == "image":
        document = read_document(download.data, name, stop_event=stopped)
        return WebPage(document.text, images=document.images)
    if kind != "text":
        return WebPage(extract_document_text(download.data, name, stopped))
    text = _decode_with_declared_charset(download) or (decode_plain_text(download.data, name) if download.data else "")
    starts_as_html = text[:200].lstrip().lower().startswith(("<!doctype html", "<html"))
    if "html" in download.media_type or (starts_as_html and download.media_type != "text/plain"):
        with translate_parse_errors(name):
            return run_in_worker(stopped, read_html, text, download.url)
    return WebPage(text)


def read_html(source: str, url: str) -> WebPage:
    """Return the title and main text of the HTML `source`, with links resolved against `url`."""
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    try:
        tree = html.document_fromstring(_CLOSING_TAG_PATTERN.sub("", source).encode(errors="replace"), parser)
    except etree.ParserError:  # the document is empty
        return WebPage()
    title = " ".join(tree.findtext(".//title", "").split())
    has_scripts = tree.find(".//script") is not None
    if parser.error_log.filter_from_fatals():  # the tree was truncated at lxml's nesting limit
        return WebPage(html_to_text(source), title)
    # Fragment links are dropped, because each would repeat the page's URL.
    for link in tree.xpath("//a[starts-with(@href, '#')]"):
        del link.attrib["href"]
    with suppress(ValueError):  # the <base> element has an invalid URL
        tree.make_links_absolute(url, handle_failures="ignore")
    content_urls = _find_redirect_and_frame_urls(tree, url)
    etree.strip_elements(tree, *_INVISIBLE_TAGS, with_tail=False)
    text = html_to_text(html.tostring(extract_main_content(tree), encoding="unicode", with_tail=False))
    if content_urls and len(text) < MIN_RENDERED_CHARACTERS:
        text = f"{text}\n[Its content is at: {' and '.join(content_urls)}]".strip()
    return WebPage(text, title, needs_scripts=has_scripts and len(text) < MIN_RENDERED_CHARACTERS)


def _find_redirect_and_frame_urls(tree: Any, url: str) -> list[str]:
    """Return the absolute URLs of the meta refresh redirects and frames in `tree`."""
    refreshes = tree.xpath("//meta[translate(@http-equiv, 'REFSH', 'refsh') = 'refresh']/@content")
    targets = [*_REFRESH_URL_PATTERN.findall("'".join(refreshes)), *tree.xpath("//frame/@src")]
    with suppress(ValueError):
        return [urljoin(url, target.strip()) for target in targets[:10]]
    return []


def _decode_with_declared_charset(download: DownloadResult) -> str:
    """Return the text of `download`, or "" if its declared charset is missing, unknown or wrong."""
    if download.data.startswith(_BOMS):  # a byte order mark overrides the declared charset
        return ""
    meta_match = _META_CHARSET_PATTERN.search(download.data[:2048]) if "html" in download.media_type else None
    with suppress(LookupError, UnicodeError):
        if charset := download.charset or (meta_match and meta_match[1].decode().lower()):
            text = download.data.decode("cp1252" if charset in ("iso-8859-1", "latin1") else charset, "replace")
            # Tolerate 5% invalid characters, because pages often truncate excerpts in the middle of a character.
            non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
            return text if text.count("\ufffd") * 20 <= non_ascii_count else ""
    return ""
