"""Recognises the text of one image. This is the only module that uses Tesseract, and it runs in the worker process."""

import statistics
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, NamedTuple

import tesserocr
from PIL import Image, ImageFilter, ImageOps

from desktop.tools.documents.ocr import preprocessing
from desktop.tools.documents.ocr.languages import LanguageSet
from desktop.tools.documents.ocr.result import RecognizedText

_TIMEOUT_MILLISECONDS = 60_000
_TEXT_HEIGHT_PIXELS = 26  # Smaller text is enlarged to this height, and much larger text is reduced to it.
_PHOTO_EDGE_PIXELS = 1200
_MAX_SCALED_PIXELS = 16_000_000
_MAX_SCALED_EDGE_PIXELS = 30_000  # Tesseract's coordinates have 16 bits.
# Confidences are percentages.
_CONFIDENT_WORD = 75
_CERTAIN_FIGURE = 85
_MIN_RELIABLE_WORD_COUNT = 20
_MIN_UPRIGHT_CHARACTERS = 15


class _Word(NamedTuple):
    line_key: tuple[str, ...]
    left: int
    width: int
    height: int
    confidence: float
    text: str


def recognize_image(image: Image.Image, languages: LanguageSet) -> RecognizedText:
    """Return the text of the grayscale `image`, which can have any rotation."""
    image = preprocessing.normalize_background(image)
    if preprocessing.is_blank(image):
        return RecognizedText()
    api = load_api(languages)
    is_paper = preprocessing.is_paper(image)
    # On paper, the part with the most edges can be a barcode or a picture, so further samples are tried.
    angle, text_height = _detect_orientation(api, image, max_sample_count=4 if is_paper else 1)
    if not text_height and not is_paper:  # The textures of a photo take many seconds to recognise at full size.
        image.thumbnail((_PHOTO_EDGE_PIXELS, _PHOTO_EDGE_PIXELS))
    image = preprocessing.rotate_image(image, angle)
    image = ImageOps.expand(image.crop(image.point(lambda value: value < 220).getbbox()), 12, 255)
    if text_height and not 0.85 < text_height / _TEXT_HEIGHT_PIXELS < 1.6:
        scale = min(
            _TEXT_HEIGHT_PIXELS / text_height,
            (_MAX_SCALED_PIXELS / (image.width * image.height)) ** 0.5,
            _MAX_SCALED_EDGE_PIXELS / max(image.size),
        )
        image = ImageOps.scale(image, scale)
        text_height *= scale
    image = preprocessing.remove_rules(image, max(text_height, _TEXT_HEIGHT_PIXELS))
    # The blur joins the dots of thermal and dot-matrix print, and suppresses noise.
    image = ImageOps.autocontrast(image.filter(ImageFilter.GaussianBlur(0.8)))
    # Both modes keep each row of a table on one line. SINGLE_COLUMN skips textures, but can also skip faint text.
    segmentation_mode = tesserocr.PSM.SINGLE_BLOCK if is_paper and text_height else tesserocr.PSM.SINGLE_COLUMN
    return _build_result(_recognize_words(api, image, segmentation_mode))


@lru_cache(maxsize=1)
def load_api(languages: LanguageSet) -> Any:
    return tesserocr.PyTessBaseAPI(path=languages.directory, lang="+".join(languages.codes))


def _detect_orientation(api: Any, image: Image.Image, max_sample_count: int) -> tuple[float, float]:
    """Return the angle that makes `image` upright, and the text height in pixels. Both are 0 if they are unknown."""
    line_angle = preprocessing.estimate_line_angle(image)
    angle = line_angle if abs(line_angle) < 15 else 0
    words: list[_Word] = []
    for sample in islice(preprocessing.iter_text_samples(image), max_sample_count):
        sample_angle, sample_words = _choose_angle(api, sample, line_angle)
        if _count_characters(sample_words) > max(4, _count_characters(words)):
            angle, words = sample_angle, sample_words
        if _count_characters(words) >= _MIN_UPRIGHT_CHARACTERS:
            break
    return angle, statistics.median(word.height for word in words) if words else 0


def _choose_angle(api: Any, sample: Image.Image, line_angle: float) -> tuple[float, list[_Word]]:
    """Return the angle at which `sample` has the most confident text, and those words."""
    best_score, best_angle, best_words = 0, 0.0, []
    # The columns of a table can have more contrast than its lines, so the perpendicular angles are tried too.
    for angle in dict.fromkeys((line_angle, line_angle + 180, line_angle + 90, line_angle - 90, 0)):
        words = _recognize_words(api, preprocessing.rotate_image(sample, angle), tesserocr.PSM.SINGLE_BLOCK)
        confident_words = _select_confident_words(words)
        if (score := _count_characters(confident_words)) > best_score:
            best_score, best_angle, best_words = score, angle, confident_words
        # Digits such as 0, 6, 8 and 9 are also legible upside down, so only letters end the search early.
        letter_count = sum(character.isalpha() for word in confident_words for character in word.text)
        if letter_count >= _MIN_UPRIGHT_CHARACTERS and score > 0.6 * _count_characters(words):
            break
    return best_angle, best_words


def _recognize_words(api: Any, image: Image.Image, segmentation_mode: int) -> list[_Word]:
    api.SetPageSegMode(segmentation_mode)
    api.SetImageBytes(image.tobytes(), image.width, image.height, 1, image.width)
    if not api.Recognize(_TIMEOUT_MILLISECONDS):
        raise TimeoutError(f"text recognition failed or took over {_TIMEOUT_MILLISECONDS // 1000} seconds")
    # The columns are level, page, block, paragraph, line, word, left, top, width, height, confidence and text.
    rows = (line.split("\t") for line in api.GetTSVText(0).split("\n"))
    return [
        _Word(tuple(row[2:5]), int(row[6]), int(row[8]), int(row[9]), float(row[10]), row[11].strip())
        for row in rows
        if row[0] == "5" and row[11].strip()
    ]


def _select_confident_words(words: Sequence[_Word]) -> list[_Word]:
    """Exclude short ASCII words, which Tesseract also finds in textures."""
    return [
        word
        for word in words
        if word.confidence >= _CONFIDENT_WORD
        and sum(1 if character.isascii() else 2 for character in word.text if character.isalnum())
        >= (2 if word.confidence >= 90 else 3)
    ]


def _count_characters(words: Sequence[_Word]) -> int:
    return sum(len(word.text) for word in words)


def _build_result(words: Sequence[_Word]) -> RecognizedText:
    confident_words = _select_confident_words(words)
    confident_ratio = _count_characters(confident_words) / max(1, _count_characters(words))
    if confident_ratio < 0.15 and len(confident_words) < _MIN_RELIABLE_WORD_COUNT:
        return RecognizedText()
    character_width = statistics.median(word.width / len(word.text) for word in confident_words)
    lines = (_format_line(list(line), character_width) for _, line in groupby(words, lambda word: word.line_key))
    doubtful_figures = dict.fromkeys(
        word.text for word in words if word.confidence < _CERTAIN_FIGURE and any(map(str.isdecimal, word.text))
    )
    return RecognizedText(
        "\n".join(lines),
        " | ".join(doubtful_figures),
        len(confident_words) >= _MIN_RELIABLE_WORD_COUNT and confident_ratio >= 0.6,
    )


def _format_line(words: Sequence[_Word], character_width: float) -> str:
    """Pad wide gaps with spaces, so that each cell of a table stays in its column."""
    line = ""
    previous_right = 0
    for word in words:
        if word.left - previous_right > 3 * character_width:
            line = f"{line} ".ljust(round(word.left / character_width) - 1)
        line += f" {word.text}" if line else word.text
        previous_right = word.left + word.width
    return line
