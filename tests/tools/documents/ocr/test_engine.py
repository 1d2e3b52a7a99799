import random

import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from desktop.tools.documents.ocr import engine
from desktop.tools.documents.ocr.languages import get_active_languages
from tests.support.ocr_fixtures import INVOICE_LINES, draw_text


def recognize_image(image):
    return engine.recognize_image(image, get_active_languages())


def add_shadow(image):
    return ImageChops.multiply(image, Image.linear_gradient("L").resize(image.size).point(lambda v: 80 + v * 0.6))


def add_qr_code_and_rotate(image):
    page = Image.new("L", (900, 1300), 255)
    page.paste(image, (50, 50))
    modules = Image.frombytes("1", (64, 64), random.Random(1).randbytes(512))
    page.paste(modules.resize((448, 448)), (200, 750))
    return page.rotate(180)


def paste_on_dark_table(image):
    photo = Image.new("L", (2 * image.width, 2 * image.height), 40)
    photo.paste(image, (200, 150))
    return photo.rotate(6, Image.Resampling.BICUBIC, fillcolor=40)


@pytest.mark.parametrize("angle", [0, 90, 180, 270, 4, 130])
def test_text_is_recognized_in_any_rotation(angle):
    result = recognize_image(draw_text().rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=255))
    assert result.text.splitlines() == list(INVOICE_LINES)
    assert result.is_reliable


@pytest.mark.parametrize(
    "build_image",
    [
        lambda: draw_text(background=30, foreground=220),
        lambda: draw_text(font_size=13),
        lambda: draw_text(font_size=110),
        lambda: draw_text(background=235, foreground=175),
        lambda: add_shadow(draw_text()),
        lambda: paste_on_dark_table(draw_text()),
        lambda: add_qr_code_and_rotate(draw_text()),
    ],
    ids=["dark theme", "small", "large", "faded", "shadow", "dark table", "QR code"],
)
def test_text_is_recognized_in_poor_conditions(build_image):
    assert "total amount 482.75" in recognize_image(build_image()).text


def test_cells_of_a_ruled_table_stay_in_their_columns():
    rows = [("Details", "Debit", "Credit"), ("Monthly rent", "950.00", ""), ("Salary payment", "", "2400.50")]
    image = Image.new("L", (1000, 260), 255)
    draw = ImageDraw.Draw(image)
    for row_index, row in enumerate(rows):
        for column_index, cell in enumerate(row):
            left, top = 40 + 300 * column_index, 40 + 56 * row_index
            draw.rectangle((left, top, left + 300, top + 56), outline=0, width=2)
            draw.text((left + 12, top + 10), cell, 0, ImageFont.load_default(28))
    header, rent, salary = recognize_image(image).text.splitlines()
    assert header.split() == list(rows[0])
    assert abs(rent.index("950.00") - header.index("Debit")) <= 1
    assert abs(salary.index("2400.50") - header.index("Credit")) <= 1


def test_a_texture_has_no_text():
    noise = Image.frombytes("L", (400, 300), random.Random(1).randbytes(400 * 300))
    assert recognize_image(noise.filter(ImageFilter.GaussianBlur(1))).text == ""


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (900, 2)])
def test_a_degenerate_image_has_no_text(size):
    image = Image.new("L", size, 255)
    image.putpixel((0, 0), 0)
    assert recognize_image(image).text == ""


def test_a_smudged_figure_is_flagged_and_a_clear_one_is_not():
    image = draw_text([*INVOICE_LINES, "Deposit 1386.95"])
    last_line_top = image.point(lambda value: value < 128).getbbox()[3] - 32
    box = (130, last_line_top, 300, last_line_top + 40)
    image.paste(image.crop(box).filter(ImageFilter.GaussianBlur(2.2)), box)
    result = recognize_image(image)
    assert result.doubtful_figures == result.text.split()[-1]
    assert result.format_with_notices().endswith(f"[Doubtful figures: {result.doubtful_figures}]")
