from desktop.common.formatting import format_count, format_size


def test_format_size_and_format_count():
    assert [format_size(size) for size in (0, 999, 1500, 25_000_000)] == ["0 B", "999 B", "1.5 kB", "25 MB"]
    assert [format_count(1, "file"), format_count(1200, "copy", "copies")] == ["1 file", "1,200 copies"]
