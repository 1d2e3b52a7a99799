"""Formats counts and byte sizes for messages."""


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            decimal_places = 1 if size < 10 and unit != "B" else 0
            return f"{size:.{decimal_places}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
