"""Reads images, applies their EXIF orientation, and scales them to a size that every provider accepts."""

import base64
import io

from pi_heif.as_plugin import register_heif_opener
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from desktop.agent.messages import Attachment
from desktop.agent.tool import ToolError
from desktop.tools.documents.base.pages import Page, PageList
from desktop.tools.documents.base.pagination import get_requested_range

MAX_EDGE_PIXELS = 1568  # Providers downscale or reject larger images.
MAX_IMAGE_BYTES = 1_000_000  # Each image is sent again with every request in its chat.
MAX_PIXELS = 250_000_000
MAX_OCR_PIXELS = 9_000_000  # an A4 page at 300 dpi
# Formats such as EPS are excluded, because Pillow runs external programs to decode them.
_ALLOWED_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")
_LOSSLESS_FORMATS = ("PNG", "GIF", "BMP")
_EXIF_IFD_TAG = 0x8769
_DATE_TIME_ORIGINAL_TAG = 0x9003

Image.MAX_IMAGE_PIXELS = None  # MAX_PIXELS replaces Pillow's limit, so that the error can give a remedy.
register_heif_opener()


def list_pages(data: bytes, name: str, offset: int, limit: int, max_characters: int) -> PageList:
    """Return the one page of an image, or the pages of a TIFF file that `offset` and `limit` select."""
    with open_image(data) as image:
        check_pixel_count(image, name)
        size_text = f"{image.width} × {image.height} pixels"
        capture_time = image.getexif().get_ifd(_EXIF_IFD_TAG).get(_DATE_TIME_ORIGINAL_TAG)
        capture_text = f", taken {str(capture_time).replace(':', '-', 2)}" if capture_time else ""
        page_count = _count_pages(image)
    pages: list[Page] = []
    for index in get_requested_range(page_count, offset, limit, "page"):
        lines = [] if pages else [f"An image of {size_text}{capture_text}."]
        pages.append(Page(index, "\n".join([*lines, f"[Page {index + 1}]"] if page_count > 1 else lines)))
    return PageList(pages, page_count, size_text)


def render_attachment(data: bytes, name: str, index: int) -> Attachment:
    with _open_page(data, index) as image:
        return encode_image_attachment(image, f"{name}, page {index + 1}" if _count_pages(image) > 1 else name)


def render_grayscale(data: bytes, name: str, index: int) -> Image.Image:
    """Return the page with square pixels, and at most MAX_OCR_PIXELS of them."""
    with _open_page(data, index) as image:
        check_pixel_count(image, name)
        x_dpi, y_dpi = image.info.get("dpi", (1, 1))
        pixel_aspect = float(x_dpi) / float(y_dpi) if y_dpi and image.format == "TIFF" else 1
        height = image.height * (pixel_aspect if 1 < pixel_aspect < 3 else 1)  # A fax has 204 × 98 dpi.
        scale = min(1, (MAX_OCR_PIXELS / (image.width * height)) ** 0.5)
        size = max(1, round(image.width * scale)), max(1, round(height * scale))
        image.draft("L", size)
        grayscale = (image.copy() if image.mode == "L" else flatten_to_rgb(image)).convert("L").resize(size)
    return ImageOps.exif_transpose(grayscale)


def check_pixel_count(image: Image.Image, name: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ToolError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Save a smaller copy.")


def _count_pages(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1  # Faxes and scans have several pages.


def _open_page(data: bytes, index: int) -> Image.Image:
    image = open_image(data)
    if index:  # A HEIC file opens at its primary image, which need not be frame 0.
        image.seek(index)
    return image


def encode_image_attachment(image: Image.Image, name: str) -> Attachment:
    """Scale and re-encode `image`. Re-encoding also removes its metadata, including the GPS location."""
    check_pixel_count(image, name)
    encodings = [("jpeg", 85), ("jpeg", 50)]
    if image.format in _LOSSLESS_FORMATS:  # JPEG would blur small text in screenshots and drawings.
        encodings.insert(0, ("png", 0))
    scale = min(1, MAX_EDGE_PIXELS / max(image.size))
    image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    image = flatten_to_rgb(ImageOps.exif_transpose(image))
    image.thumbnail((MAX_EDGE_PIXELS, MAX_EDGE_PIXELS))
    image.info = {}
    for image_format, quality in encodings:
        encoded = io.BytesIO()
        image.save(encoded, image_format, quality=quality, compress_level=3)
        if encoded.tell() <= MAX_IMAGE_BYTES:
            break
    return Attachment(name, f"image/{image_format}", image_base64=base64.b64encode(encoded.getvalue()).decode())


def open_image(data: bytes) -> Image.Image:
    # While the header is parsed, ignore bad metadata checksums, as browsers do.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    try:
        return Image.open(io.BytesIO(data), formats=_ALLOWED_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("it does not start as a picture does") from None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = False


def flatten_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Direct conversion would clip 16-bit values to white.
        image = image.convert("I").point(lambda value: value / 256)
    if not image.has_transparency_data:
        return image.convert("RGB")
    # Composite on white, because a provider may render black text on a transparent background as black on black.
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
