"""Draws formulas and diagrams. These functions run in the worker process, because their input is untrusted."""

import re

lazy import mmdr
lazy from ziamath.config import config
lazy from ziamath.zmath import Latex

from desktop.agent.tool import ToolError

MAX_FIGURE_PIXELS = 4000  # per edge


def render_formula(latex: str, size_pixels: int, color: str, *, is_inline: bool) -> bytes:
    """Return `latex` as SVG."""
    config.svg2 = False  # QtSvg does not support the SVG 2 form of <use>
    return str(Latex(latex, size=size_pixels, color=color, inline=is_inline).svg()).encode()


def render_diagram(source: str, pixel_ratio: float) -> bytes:
    """Return the Mermaid diagram `source` as PNG, with `pixel_ratio` pixels for each SVG unit."""
    diagram = mmdr.render(source)
    svg = diagram.svg()
    if "<image" in svg or "<img" in svg:
        raise ToolError("A diagram cannot contain pictures.")
    view_box = re.search(r'viewBox="\S+ \S+ ([\d.]+) ([\d.]+)"', svg)
    width, height = (float(view_box[1]), float(view_box[2])) if view_box else (720, 720)
    scale = min(pixel_ratio, MAX_FIGURE_PIXELS / max(width, height))
    return bytes(diagram.png(width=round(width * scale), background="#ffffff"))
