"""Maps the character codes of the Symbol and Wingdings fonts to Unicode."""

_PRIVATE_USE_OFFSET = 0xF000  # Office adds this to the code of a character in a symbol font.
_SYMBOL_FROM_0X20 = " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλµνοπθρστυϖωξψζ{|}∼"
_SYMBOL_FROM_0XA0 = "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑"
_CHARACTERS_BY_FONT = {
    "symbol": dict(enumerate(_SYMBOL_FROM_0X20, 0x20))
    | dict(enumerate(_SYMBOL_FROM_0XA0, 0xA0))
    | {0xF1: "⟩", 0xF2: "∫"},
    "wingdings": {
        0x20: " ",
        0x22: "✂",
        0x28: "☎",
        0x2A: "✉",
        0x43: "👍",
        0x44: "👎",
        0x46: "☞",
        0x4A: "☺",
        0x4B: "😐",
        0x4C: "☹",
        0x6C: "●",
        0x6D: "○",
        0x6E: "■",
        0x6F: "☐",
        0x70: "☐",
        0x71: "☐",
        0x72: "☐",
        0x75: "◆",
        0x76: "❖",
        0x78: "☒",
        0x9F: "•",
        0xA1: "○",
        0xA4: "◉",
        0xA7: "▪",
        0xA8: "☐",
        0xAB: "★",
        0xD8: "➢",
        **dict(enumerate("←→↑↓", 0xDF)),
        **dict(enumerate("←→↑↓", 0xE7)),
        **dict(enumerate("⇦⇨⇧⇩⬄", 0xEF)),
        **dict(enumerate("✗✓☒☑", 0xFB)),
    },
    "wingdings 2": dict(enumerate("✗✓☒☑☒☒", 0x4F)) | {0x20: " ", 0x2A: "☐", 0xA3: "☐"},
}


def decode_symbol_code(code: int, font: str) -> str:
    """Return the character that `font` draws for `code`, or a marker that names both if it is unknown."""
    characters = _CHARACTERS_BY_FONT.get(font.lower())
    if code >> 8 == _PRIVATE_USE_OFFSET >> 8:
        code -= _PRIVATE_USE_OFFSET
    elif (characters is None and not font.lower().startswith(("wingdings", "webdings"))) or code > 0xFF:
        return chr(code)
    return (characters or {}).get(code) or f"[{font} character {code:02X}]"


def decode_symbol_text(text: str, font: str, *, is_run_font: bool = True) -> str:
    """Decode `text` if `font` is a symbol font. If `is_run_font` is False, only private-use characters use `font`."""
    if font.lower() not in _CHARACTERS_BY_FONT:
        return text
    return "".join(
        decode_symbol_code(ord(character), font) if is_run_font or "\uf000" <= character <= "\uf0ff" else character
        for character in text
    )
