"""Generated scans with known text."""

import io

from PIL import Image, ImageDraw, ImageFont

INVOICE_LINES = (
    "Invoice from the Harbour Street bakery",
    "Thank you for your order, which was sent",
    "today with the morning delivery van",
    "Please pay the total amount 482.75",
    "within thirty days after this letter",
)


def draw_text(lines=INVOICE_LINES, font_size=28, background=255, foreground=0):
    image = Image.new("L", (24 * font_size, (3 + 2 * len(lines)) * font_size), background)
    font = ImageFont.load_default(font_size)
    ImageDraw.Draw(image).text((font_size, font_size), "\n".join(lines), foreground, font, spacing=font_size * 0.7)
    return image


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def build_scanned_pdf(*images):
    first_image, *other_images = images or [draw_text()]
    return encode_image(first_image, "PDF", resolution=300, save_all=True, append_images=other_images)
