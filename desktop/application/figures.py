"""Drawing the formulas and diagrams of a reply."""

from contextlib import suppress

from desktop.agent.tool import ToolError
lazy from desktop.tools.documents import figures, worker


def draw_figure(kind: str, source: str, *, font_pixels: int, color: str, pixel_ratio: float) -> bytes:
    """Return PNG for the `kind` "diagram", SVG for "inline" or "display", or b"" if `source` is invalid. It blocks."""
    with suppress(ToolError, worker.DocumentParseError):
        if kind == "diagram":
            return worker.run_in_worker(None, figures.render_diagram, source, pixel_ratio)
        return worker.run_in_worker(
            None, figures.render_formula, source, font_pixels, color, is_inline=kind == "inline"
        )
    return b""
