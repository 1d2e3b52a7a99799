"""Prepares an image for recognition: dark text on an even white background, with horizontal lines and no rules."""

from collections.abc import Iterator
from itertools import pairwise

from PIL import Image, ImageChops, ImageFilter, ImageMath, ImageOps

_ANALYSIS_EDGE_PIXELS = 700
_MIN_CONTRAST = 25  # in gray levels, between a stroke and its surroundings
_INK_THRESHOLD = 170  # A darker pixel of a normalized image is ink.
_SAMPLE_GRID_SIZE = 12


def normalize_background(image: Image.Image) -> Image.Image:
    """Return the grayscale `image` as dark text on white, without shadows or the color of the paper."""
    if _has_light_text(image):
        image = ImageOps.invert(image)
    background = image.reduce(max(8, min(image.size) // 120)).filter(ImageFilter.MaxFilter(5))
    background = background.filter(ImageFilter.BoxBlur(2)).resize(image.size, Image.Resampling.BILINEAR)
    normalized: Image.Image = ImageMath.lambda_eval(
        lambda names: names["convert"]((names["image"] + 1) * 255 / (names["background"] + 1), "L"),
        image=image,
        background=background,
    )
    return normalized


def is_blank(image: Image.Image) -> bool:
    """Return True if the normalized `image` has no pixel that is dark enough to be text."""
    return not any(image.histogram()[: 255 - _MIN_CONTRAST])


def estimate_line_angle(image: Image.Image) -> float:
    """Return the counterclockwise angle in degrees, from -90 to 90, that makes the text lines horizontal."""
    ink = ImageOps.invert(_reduce_for_analysis(image))
    # Subtracting the local mean keeps the edges of photos and of the paper from outweighing the text.
    ink = ImageChops.subtract(ink, ink.filter(ImageFilter.BoxBlur(4)))
    ink = ink.crop(ink.getbbox())

    def compute_row_contrast(angle: float) -> float:
        rotated = ink.rotate(angle, expand=True).convert("F")
        row_means = memoryview(rotated.reduce((rotated.width, 1)).tobytes()).cast("f")
        return sum((upper - lower) ** 2 for upper, lower in pairwise(row_means)) * rotated.width**2

    # `max` returns the first of equal scores, so the smallest correction is listed first.
    coarse_angle = max(sorted(range(-90, 90, 2), key=abs), key=compute_row_contrast)
    return max((coarse_angle + step / 5 for step in sorted(range(-6, 7), key=abs)), key=compute_row_contrast)


def rotate_image(image: Image.Image, angle: float) -> Image.Image:
    return image.rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=255)


def is_paper(image: Image.Image) -> bool:
    """Return True if most of the normalized `image` is an even background, unlike a photo of a scene."""
    return sum(image.histogram()[235:]) > 0.6 * image.width * image.height


def iter_text_samples(image: Image.Image) -> Iterator[Image.Image]:
    """Yield squares around separate parts of `image`, starting with the part that has the most edges."""
    reduced = _reduce_for_analysis(image)
    edges = ImageChops.difference(reduced, reduced.filter(ImageFilter.BoxBlur(1))).convert("F")
    densities = memoryview(edges.resize((_SAMPLE_GRID_SIZE,) * 2, Image.Resampling.BILINEAR).tobytes()).cast("f")
    edge_pixels = max(350, max(image.size) // 6)
    corners: list[tuple[int, int]] = []
    for cell_index in sorted(range(len(densities)), key=densities.__getitem__, reverse=True):
        row, column = divmod(cell_index, _SAMPLE_GRID_SIZE)
        left, top = (
            max(0, min(length - edge_pixels, int((index + 0.5) * length / _SAMPLE_GRID_SIZE) - edge_pixels // 2))
            for index, length in ((column, image.width), (row, image.height))
        )
        if all(max(abs(left - x), abs(top - y)) >= edge_pixels for x, y in corners):
            corners.append((left, top))
            yield image.crop((left, top, min(image.width, left + edge_pixels), min(image.height, top + edge_pixels)))


def remove_rules(image: Image.Image, text_height_pixels: float) -> Image.Image:
    """Erase long thin lines, because Tesseract misreads the text inside a table's grid."""
    ink = image.point(lambda value: 255 * (value < _INK_THRESHOLD))
    radius = round(2 * text_height_pixels)
    lines = ImageChops.lighter(_open_mask(ink, (radius, 0)), _open_mask(ink, (0, radius)))
    if not lines.getbbox():
        return image
    # A filled area can be the background of light text.
    fill_radius = max(3, radius // 12)
    filled_areas = _dilate_mask(_open_mask(ink, (fill_radius, fill_radius)), (fill_radius, fill_radius))
    return ImageChops.lighter(image, _dilate_mask(ImageChops.subtract(lines, filled_areas), (2, 2)))


def _open_mask(mask: Image.Image, radii: tuple[int, int]) -> Image.Image:
    """Return the parts of `mask` that contain a rectangle with these horizontal and vertical `radii`."""
    eroded = mask.filter(ImageFilter.BoxBlur(radii)).point(lambda value: 255 * (value > 250))
    return _dilate_mask(eroded, radii) if eroded.getbbox() else eroded


def _dilate_mask(mask: Image.Image, radii: tuple[int, int]) -> Image.Image:
    return mask.filter(ImageFilter.BoxBlur(radii)).point(lambda value: 255 * (value > 0))


def _has_light_text(image: Image.Image) -> bool:
    """Compare the polarities of thin strokes, since a mostly dark photo can still show white paper."""
    reduced = _reduce_for_analysis(image)
    local_mean = reduced.filter(ImageFilter.BoxBlur(12))
    light_score, dark_score = (
        sum(count * level**3 for level, count in enumerate(ImageChops.subtract(*operands).histogram()))
        for operands in ((reduced, local_mean), (local_mean, reduced))
    )
    is_mostly_dark = sum(reduced.histogram()[:150]) > reduced.width * reduced.height / 2
    return is_mostly_dark and light_score > 1.5 * dark_score


def _reduce_for_analysis(image: Image.Image) -> Image.Image:
    return image.reduce(max(1, round(max(image.size) / _ANALYSIS_EDGE_PIXELS)))
