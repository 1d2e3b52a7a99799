"""Prints the AT-SPI accessibility tree as JSON. It runs on the system Python, which has pyatspi."""

import json
import sys

import pyatspi

CONTROL_TO_ACTIVATE = sys.argv[1] if sys.argv[1:] else None  # the accessible name of a control to activate


def walk_accessibility_tree(node):
    states = node.getState()
    if node.getRoleName() != "application":
        if not states.contains(pyatspi.STATE_SHOWING):
            return
        interfaces = node.get_interfaces()
        if "Component" not in interfaces:  # some table elements have no screen coordinates
            return
        extents = node.queryComponent().getExtents(pyatspi.DESKTOP_COORDS)
        if node.name == CONTROL_TO_ACTIVATE and "Action" in interfaces:
            node.queryAction().doAction(0)
        yield {
            "name": node.name,
            "text": node.queryText().getText(0, -1) if "Text" in interfaces else "",
            "enabled": states.contains(pyatspi.STATE_ENABLED),
            "centre": [extents.x + extents.width // 2, extents.y + extents.height // 2],
        }
    for child in filter(None, node):
        yield from walk_accessibility_tree(child)


print(
    json.dumps([node for app in filter(None, pyatspi.Registry.getDesktop(0)) for node in walk_accessibility_tree(app)])
)
