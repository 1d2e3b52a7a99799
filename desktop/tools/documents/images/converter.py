"""Converts images between formats and sizes. The output has its EXIF orientation applied and no metadata."""

import io
from dataclasses import dataclass

from PIL import Image, ImageOps

from desktop.agent.tool import ToolError
from desktop.tools.documents.images.reader import MAX_PIXELS, flatten_to_rgb, open_image

_FORMATS_WITHOUT_ALPHA = ("JPEG", "BMP")
_JPEG_QUALITY = 90


@dataclass(frozen=True)
class EncodedImage:
    data: bytes
    width: int
    height: int


def convert_image(data: bytes, name: str, extension: str, max_pixels: int = 0) -> tuple[EncodedImage, int]:
    """Return the first frame in the format of `extension`, and the number of frames in `data`."""
    with open_image(data) as image:
        frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        return encode_image(image, name, Image.registered_extensions()[extension], max_pixels), frame_count


def prepare_for_embedding(
    data: bytes, name: str, max_pixels: int = 0, *, all_pages: bool = False
) -> list[EncodedImage]:
    """Return the image as PNG or, for a photo, JPEG. With `all_pages`, return every page of a TIFF file."""
    try:
        image = open_image(data)
    except ValueError:
        raise ToolError(f"{name} is not a picture that Sayso reads. Use a PNG or JPEG file.") from None
    pages = []
    for index in range(getattr(image, "n_frames", 1) if all_pages and image.format == "TIFF" else 1):
        image.seek(index)
        is_lossless = image.format in ("PNG", "GIF", "BMP") or image.mode == "1" or image.has_transparency_data
        pages.append(encode_image(image, name, "PNG" if is_lossless else "JPEG", max_pixels))
    return pages


def encode_image(image: Image.Image, name: str, image_format: str, max_pixels: int = 0) -> EncodedImage:
    """Encode `image`. If `max_pixels` is not 0, the longer side is reduced to it, but never enlarged."""
    if image.width * image.height > MAX_PIXELS:
        raise ToolError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Save a smaller copy.")
    # A CMYK or grayscale profile would be invalid for the RGB output.
    color_profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA") else None
    image = ImageOps.exif_transpose(image)
    keeps_alpha = image.has_transparency_data and image_format not in _FORMATS_WITHOUT_ALPHA
    image = image.convert("RGBA") if keeps_alpha else flatten_to_rgb(image)
    if max_pixels:
        image.thumbnail((max_pixels, max_pixels), Image.Resampling.LANCZOS)
    image.info = {}
    buffer = io.BytesIO()
    options = {"compression": "tiff_adobe_deflate"} if image_format == "TIFF" else {"quality": _JPEG_QUALITY}
    image.save(buffer, image_format, icc_profile=color_profile, **options)
    return EncodedImage(buffer.getvalue(), image.width, image.height)
