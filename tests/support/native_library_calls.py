"""Tool calls that each need a native library, a data file or a child process. They run in order."""

from PIL import Image, ImageDraw, ImageFont

from tests.support.model_steps import build_call

SCRIPT = """import datetime, zoneinfo
with open("offset.txt", "w") as file:
    file.write(datetime.datetime(2027, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")).isoformat())
print("written")
"""
WORKBOOK = "| Item | Price |\n|---|---|\n| Stapler | 21 |"


def prepare_native_library_calls(directory):
    """Write the input files to `directory`, and return pairs of an expected substring of the result and a call."""
    image = Image.new("RGB", (900, 200), "white")
    ImageDraw.Draw(image).text((40, 60), "Invoice number 4711", "black", ImageFont.load_default(60))
    image.save(directory / "invoice.pdf", resolution=200)
    return [
        ("written", build_call("run_python", code=SCRIPT)),
        ("+02:00", build_call("read_file", path="offset.txt")),
        ("report.pdf", build_call("write_file", path="report.pdf", content="# Harbour\n\nThe dues are paid.")),
        ("turned.pdf", build_call("edit_pdf", sources=["report.pdf"], output="turned.pdf", rotate={"1": 90})),
        ("dues are paid", build_call("read_file", path="turned.pdf")),
        ("book.xlsx", build_call("write_file", path="book.xlsx", content=WORKBOOK)),
        ("book.xlsx", build_call("edit_cells", path="book.xlsx", cells={"Sheet1!B3": "=B2*3"}, formulas=["=B2*3"])),
        ("63", build_call("read_file", path="book.xlsx")),
        ("deck.pptx", build_call("write_file", path="deck.pptx", content="# Roadmap\n\n- Spring")),
        ("Roadmap", build_call("read_file", path="deck.pptx")),
        ("4711", build_call("read_file", path="invoice.pdf")),
        ("report.pdf", build_call("find_documents", query="harbour dues")),
    ]
