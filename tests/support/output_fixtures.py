"""Runs one tool call, and inspects PDF files with poppler, which shares no code with Sayso."""

import io
import subprocess

from PIL import Image

from tests.support.app_harness import APPROVE
from tests.support.model_steps import build_call


async def run_tool(harness, tool_name, answer=APPROVE, **arguments):
    """Return the turn, with the call's result as `text` and all of its cards as `card_text`."""
    turn = await harness.run_tool_calls(build_call(tool_name, **arguments), answer=answer)
    turn.text = turn.results[0].content
    turn.card_text = "\n".join(request.format_text() for request in turn.approval_requests)
    return turn


def run_poppler(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


def read_pdf_pages(path):
    """Return the text of each page, with its whitespace normalized."""
    return [" ".join(page.split()) for page in run_poppler("pdftotext", "-layout", path, "-").decode().split("\f")[:-1]]


def render_pdf_page(path):
    """Return the first page at 100 × 100 pixels, so that a coordinate is a percentage."""
    image = Image.open(io.BytesIO(run_poppler("pdftoppm", "-singlefile", "-r", "36", path)))
    return image.resize((100, 100), Image.Resampling.NEAREST)
