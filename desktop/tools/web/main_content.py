"""Removes boilerplate from an HTML page. Ambiguous content is kept, because prices and code resemble boilerplate."""

import re
from typing import Any

_MIN_CONTENT_CHARACTERS = 200  # a shorter candidate is not accepted as the main content
_BOILERPLATE_XPATH = (
    "//nav | //footer[not(ancestor::article or ancestor::section or ancestor::blockquote or ancestor::figure)]"
    " | //*[@role='navigation' or @role='contentinfo' or @role='search']"
)
_BLOCK_TAGS = ("div", "ul", "ol", "table", "section", "aside", "header")
_MENU_NAME_PATTERN = re.compile(
    r"nav|menu|header|footer|sidebar|breadcrumb|share|social|related|\btoc\b", re.IGNORECASE
)
_CONSENT_NAME_PATTERN = re.compile(r"consent|gdpr|cookies?[-_]?(banner|bar|notice|law|popup)", re.IGNORECASE)


def extract_main_content(tree: Any) -> Any:
    """Return the page's main element, or else `tree` without its boilerplate. `tree` is modified in place."""
    total_length = _get_text_length(tree)
    # A single <article> may be a teaser, so it must contain a minimum fraction of the page's text.
    for xpath, min_fraction in (("(//main | //*[@role='main'])", 0), ("//article", 0.25)):
        if len(candidates := tree.xpath(f"{xpath}[not(ancestor-or-self::*[@hidden])]")) == 1:
            menus = candidates[0].xpath(".//nav[not(ancestor::nav)]")
            if _get_text_length(candidates[0]) - sum(map(_get_text_length, menus)) > max(
                _MIN_CONTENT_CHARACTERS, min_fraction * total_length
            ):
                return _clear_elements(candidates[0], menus)
    boilerplate = _get_outermost_elements([*tree.xpath(_BOILERPLATE_XPATH), *_find_unmarked_boilerplate(tree)])
    # Keep everything if too little would remain: an index page is all links, and an unclosed tag can span the page.
    return (
        _clear_elements(tree, boilerplate)
        if total_length - sum(map(_get_text_length, boilerplate)) > _MIN_CONTENT_CHARACTERS
        else tree
    )


def _find_unmarked_boilerplate(tree: Any) -> list[Any]:
    """Return cookie notices, and link lists that have a menu-like name or precede the <h1>."""
    heading = tree.find(".//h1")
    heading_ancestors = set() if heading is None else set(heading.iterancestors())
    preceding_elements = set() if heading is None else set(heading.xpath("ancestor-or-self::*/preceding-sibling::*"))
    boilerplate = []
    for block in tree.iter(*_BLOCK_TAGS):
        if block not in heading_ancestors:
            name = f"{block.get('class', '')} {block.get('id', '')}"
            may_be_menu = (
                block in preceding_elements or block.tag in ("aside", "header") or _MENU_NAME_PATTERN.search(name)
            )
            if (may_be_menu and _is_mostly_links(block)) or (
                _CONSENT_NAME_PATTERN.search(name) and block.find(".//button") is not None
            ):
                boilerplate.append(block)
    return boilerplate


def _is_mostly_links(block: Any) -> bool:
    links = block.findall(".//a")
    return len(links) > 2 and sum(map(_get_text_length, links)) > 0.6 * _get_text_length(block)


def _get_outermost_elements(elements: list[Any]) -> list[Any]:
    element_set = set(elements)
    return [element for element in dict.fromkeys(elements) if element_set.isdisjoint(element.iterancestors())]


def _clear_elements(root: Any, boilerplate: list[Any]) -> Any:
    for element in boilerplate:
        element.clear(keep_tail=True)
    return root


def _get_text_length(element: Any) -> int:
    return len(" ".join(element.text_content().split()))
