"""Converts Office Math (OMML) to linear notation, such as (a+b)/2, 10^2 and sqrt(49)."""

import re

from desktop.tools.documents.ooxml.package import Element, get_attribute, get_local_name


def format_equation(element: Element) -> str:
    name = get_local_name(element)

    def format_child(tag: str) -> str:
        child = element.find(f"{{*}}{tag}")
        return "" if child is None else format_equation(child)

    def format_children(parent: Element) -> list[str]:
        return [format_equation(child) for child in parent.iterfind("{*}e")]

    def get_property(tag: str, default: str) -> str:
        return get_attribute(element.find(f"{{*}}{name}Pr/{{*}}{tag}"), "val", default)

    def format_scripts() -> str:
        scripts = (("_", format_child("sub")), ("^", format_child("sup")))
        return "".join(operator + _parenthesize(text) for operator, text in scripts if text)

    match name:
        case "t":
            return element.text or ""
        case "f" if get_property("type", "") == "noBar":
            return f"{format_child('num')} choose {format_child('den')}"
        case "f":
            return f"{_parenthesize(format_child('num'))}/{_parenthesize(format_child('den'))}"
        case "sSup" | "sSub" | "sSubSup":
            return _parenthesize(format_child("e")) + format_scripts()
        case "sPre":
            return f"{format_scripts()} {format_child('e')}"
        case "rad":
            degree = format_child("deg")
            return f"root({degree}, {format_child('e')})" if degree else f"sqrt({format_child('e')})"
        case "nary":
            return f"{get_property('chr', '∫')}{format_scripts()} {_parenthesize(format_child('e'))}"
        case "d":
            content = get_property("sepChr", "|").join(format_children(element))
            return get_property("begChr", "(") + content + get_property("endChr", ")")
        case "func":
            return f"{format_child('fName')} {_parenthesize(format_child('e'))}"
        case "limLow" | "limUpp":
            return f"{format_child('e')}{'_' if name == 'limLow' else '^'}{_parenthesize(format_child('lim'))}"
        case "acc":
            return _parenthesize(format_child("e")) + get_property("chr", "\u0302")
        case "bar":
            return f"bar({format_child('e')})"
        case "m":
            return f"[{'; '.join(', '.join(format_children(row)) for row in element.iterfind('{*}mr'))}]"
        case "eqArr":
            return "; ".join(format_children(element))
        case "del" | "moveFrom":
            return ""
    return _join_terms(element)


def _join_terms(element: Element) -> str:
    """Join the children of `element`, with a space where a structure would merge with a digit or letter beside it."""
    text = ""
    previous_name = "r"
    for child in element:
        if term := format_equation(child):
            name = get_local_name(child)
            if text[-1:].isalnum() and term[0].isalnum() and not {name, previous_name} <= {"r", "t"}:
                text += " "
            text += term
            previous_name = name
    return text


def _parenthesize(text: str) -> str:
    return text if re.fullmatch(r"[\d.]*|.|\([^()]*\)", text) else f"({text})"
