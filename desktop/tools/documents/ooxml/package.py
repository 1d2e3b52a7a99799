"""Reads and writes the ZIP package of an Office document. Unmodified parts are copied byte for byte."""

import copy
import io
import itertools
import posixpath
import re
import zipfile
import zlib
from typing import Any

from lxml import etree

from desktop.agent.tool import ToolError
from desktop.common.formatting import format_size

MAX_UNCOMPRESSED_BYTES = 1_500_000_000
MAX_PARTS = 20_000
MAX_PARSED_XML_BYTES = 150_000_000  # Total XML parsed into trees, which take about ten times as much memory.

CONTENT_TYPES_PART = "[Content_Types].xml"
_EMPTY_RELATIONSHIPS = b'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships"/>'
RELATIONSHIPS_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

etree.register_namespace("r", RELATIONSHIPS_NAMESPACE)  # Some readers of workbooks require this prefix.

Element = Any  # lxml has no type information


class OfficePackage:
    """A ZIP package with its parsed XML parts and pending changes."""

    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        self.archive = zipfile.ZipFile(io.BytesIO(data))
        self.part_names = set(self.archive.namelist())
        self.modified_parts: dict[str, bytes | None] = {}  # None marks a removed part.
        self._trees: dict[str, Element] = {}
        self._tree_bytes = 0
        # zipfile never decompresses a part beyond its declared size, so this check stops a ZIP bomb.
        if (
            len(self.part_names) > MAX_PARTS
            or sum(part.file_size for part in self.archive.infolist()) > MAX_UNCOMPRESSED_BYTES
        ):
            limits = f"{format_size(MAX_UNCOMPRESSED_BYTES)} and {MAX_PARTS:,} parts"
            raise ToolError(f"{name} unpacks to more than the limit of {limits}. Split it into smaller files.")

    @property
    def main_part(self) -> str:
        """The name of the main document part, or "" if the archive is not an OOXML package."""
        return next(iter(self.get_related_parts("", "officeDocument").values()), "")

    def get_xml(self, part: str) -> Element:
        """Return the cached root element of `part`. Call `commit_part` after modifying it."""
        if part not in self._trees:
            self._tree_bytes += self.archive.getinfo(part).file_size
            if self._tree_bytes > MAX_PARSED_XML_BYTES:
                raise ToolError(
                    f"{self.name} holds over {format_size(MAX_PARSED_XML_BYTES)} of markup, the limit for this."
                )
            parser = etree.XMLParser(resolve_entities=False, huge_tree=True)
            self._trees[part] = etree.fromstring(self.archive.read(part), parser)
        return self._trees[part]

    def get_related_parts(self, part: str, relationship_type: str) -> dict[str, str]:
        """Map relationship ids to the part names or external URLs that `part` refers to with `relationship_type`."""
        relationships_part = get_relationships_part(part)
        if relationships_part not in self.part_names:
            return {}
        targets = {}
        for relationship in self.get_xml(relationships_part):
            if relationship.get("Type", "").endswith(f"/{relationship_type}"):
                target = relationship.get("Target")
                target_part = posixpath.normpath(posixpath.join("/", posixpath.dirname(part), target)).lstrip("/")
                if relationship.get("TargetMode") == "External" or target_part in self.part_names:
                    targets[relationship.get("Id")] = target_part if target_part in self.part_names else target
        return targets

    def commit_part(self, part: str) -> None:
        """Serialize the modified tree of `part`, so that `to_bytes` includes the changes."""
        tree = self.get_xml(part).getroottree()
        self.modified_parts[part] = etree.tostring(tree, xml_declaration=True, encoding="UTF-8", standalone=True)

    def add_part(self, name_pattern: str, content_type: str, xml: bytes) -> str:
        """Add an XML part and return its name. Any {} in `name_pattern` becomes the first unused number."""
        part = next(
            name for number in itertools.count(1) if (name := name_pattern.format(number)) not in self.part_names
        )
        self._register_part(part, xml)
        append_element(self.get_xml(CONTENT_TYPES_PART), "Override", PartName=f"/{part}", ContentType=content_type)
        self.commit_part(CONTENT_TYPES_PART)
        return part

    def add_relationship(self, part: str, relationship_type: str, target_part: str) -> str:
        """Relate `part` to `target_part`, and return the id of the relationship."""
        if (relationships_part := get_relationships_part(part)) not in self.part_names:
            self._register_part(relationships_part, _EMPTY_RELATIONSHIPS)
        relationships = self.get_xml(relationships_part)
        used_ids = {relationship.get("Id") for relationship in relationships}
        relationship_id = next(name for number in itertools.count(1) if (name := f"rId{number}") not in used_ids)
        append_element(
            relationships,
            "Relationship",
            Id=relationship_id,
            Type=f"{RELATIONSHIPS_NAMESPACE}/{relationship_type}",
            Target=posixpath.relpath(f"/{target_part}", f"/{posixpath.dirname(part)}"),
        )
        self.commit_part(relationships_part)
        return relationship_id

    def _register_part(self, part: str, xml: bytes) -> None:
        self.part_names.add(part)
        self._trees[part] = etree.fromstring(xml)
        self.commit_part(part)

    @property
    def is_generated_by_app(self) -> bool:
        """True if only Sayso has written this file, so overwriting it loses no formatting."""
        return self.archive.comment == _compute_checksum_comment(self.archive)

    def to_bytes(self, *, mark_generated: bool, compress: bool = True) -> bytes:
        """Serialize the package. `mark_generated` stores the checksum that `is_generated_by_app` verifies."""
        if any(name.startswith("_xmlsignatures/") for name in self.part_names):
            raise ToolError(f"{self.name} is signed, and a change would void that. Write a new copy with write_file.")
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            added_parts = sorted(self.part_names.difference(self.archive.namelist()))
            for part in [*self.archive.infolist(), *map(zipfile.ZipInfo, added_parts)]:
                content = (
                    self.modified_parts[part.filename]
                    if part.filename in self.modified_parts
                    else self.archive.read(part)
                )
                if content is not None:
                    archive.writestr(copy.copy(part), content, zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)
            archive.comment = _compute_checksum_comment(archive) if mark_generated else self.archive.comment
        return buffer.getvalue()


def _compute_checksum_comment(archive: zipfile.ZipFile) -> bytes:
    return b"Sayso %08x" % zlib.crc32(repr([(part.filename, part.CRC) for part in archive.infolist()]).encode())


def get_relationships_part(part: str) -> str:
    """Return the name of the .rels part that lists the relationships of `part`."""
    directory, name = posixpath.split(part)
    return posixpath.join(directory, "_rels", f"{name}.rels")


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace, which differs between Strict and Transitional OOXML."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def get_attribute(element: Element | None, name: str, default: str = "") -> str:
    """Return the value of the attribute `name` in any namespace, or `default`."""
    attributes = () if element is None else element.items()
    return next((value for key, value in attributes if key.rpartition("}")[2] == name), default)


def qualify_tag(element: Element, name: str) -> str:
    """Return the tag `name` in the namespace of `element`."""
    return f"{element.tag[: element.tag.find('}') + 1]}{name}"


def append_element(parent: Element, name: str, /, **attributes: str) -> Element:
    """Append a child in the namespace of `parent`, and return it."""
    return etree.SubElement(parent, qualify_tag(parent, name), attributes)


def remove_element(element: Element) -> None:
    element.getparent().remove(element)


def set_text(element: Element, text: str) -> None:
    """Set the text of `element` and mark its whitespace as significant."""
    element.text = text
    element.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")


def strip_invalid_xml_characters(text: str) -> str:
    """Remove the characters that XML forbids. Vertical tabs and form feeds become newlines."""
    return re.sub("[\x00-\x08\x0e-\x1f\ufffe\uffff]", "", re.sub("[\x0b\x0c]", "\n", text))
