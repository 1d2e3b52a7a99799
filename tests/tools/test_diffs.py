import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from desktop.tools.diffs import diff


def apply_patch(before, patch):
    """Apply `patch` to `before`, asserting that every line number, count and context line is correct."""
    old = re.findall(r".*\n|.+", before)
    new = []
    old_index = 0
    for hunk in re.split(r"(?m)^(?=@@ )", f"{patch}\n")[1:]:
        header, *lines = re.findall(r".*\n(?:\\ No.*\n)?", hunk)
        lines = [line.removesuffix("\n\\ No newline at end of file\n") for line in lines]
        start, length, new_start, new_length = map(int, re.findall(r"\d+", header))
        hunk_start = start - 1 if length else start
        new += old[old_index:hunk_start]
        old_index = hunk_start
        old_lines, new_lines = ([line[1:] for line in lines if line[0] in signs] for signs in (" -", " +"))
        assert old_lines == old[old_index : old_index + length]
        assert (len(new), len(new_lines)) == (
            new_start - bool(new_length),
            new_length,
        )
        new += new_lines
        old_index += length
    return "".join(new + old[old_index:])


texts = st.lists(st.sampled_from(["a\n", "b\n", "c\n" * 8, "\n", "-x\n", "@@ y\n", "\f", "\r", "z"]), max_size=25).map(
    "".join
)


@given(texts.filter(bool), texts)
def test_applying_the_patch_gives_the_new_text(before, after):
    preview = diff(before, after)
    assert apply_patch(before, preview.patch) == after
    assert [preview.added_line_count, preview.removed_line_count] == [
        len(re.findall(f"(?m)^[{sign}]", preview.patch)) for sign in "+-"
    ]


@pytest.mark.parametrize("distinct_line_count", [3, 300, 10**9])
@pytest.mark.parametrize("inserted_count", [0, 40])
def test_patch_of_a_long_file_applies_and_stays_small(distinct_line_count, inserted_count):
    generator = random.Random(distinct_line_count)
    old = [f"{generator.randrange(distinct_line_count)}\n" for _ in range(5000)]
    new = [line if generator.random() < 0.98 else "changed\n" for line in old]
    for _ in range(inserted_count):
        new.insert(generator.randrange(5000), generator.choice(old))
    preview = diff("".join(old), "".join(new))
    assert apply_patch("".join(old), preview.patch) == "".join(new)
    assert preview.added_line_count < 300, "a few changes must not be shown as a rewrite"


def test_a_new_file_is_all_added_lines():
    assert diff("", "a\nb").patch == "@@ -0,0 +1,2 @@\n+a\n+b"
    assert diff("a", "a").patch == ""


def test_unchanged_parts_of_a_long_line_are_elided():
    padding, changed = "a" * 50_000, "b" * 3000
    patch = diff(f"{padding}\n{padding}1{padding}\n", f"{padding}\n{padding}{changed}{padding}\n").patch
    elided_prefix = f"{'a' * 100} [… 49,800 unchanged characters …] {'a' * 100}"
    elided_suffix = f"{'a' * 100} [… 49,801 unchanged characters …] {'a' * 99}"
    assert patch.split("\n")[1:] == [
        f" {elided_suffix}",
        f"-{elided_prefix}1{elided_suffix}",
        f"+{elided_prefix}{changed}{elided_suffix}",
    ]


def test_global_replacement_skips_the_anchor_search(monkeypatch):
    monkeypatch.delattr("desktop.tools.diffs._match_unique_lines")
    before = "".join(f"{n},Acme\nsame\n" for n in range(3000))
    preview = diff(before, after := before.replace("Acme", "Bolt"))
    assert (apply_patch(before, preview.patch), preview.added_line_count, preview.removed_line_count) == (
        after,
        3000,
        3000,
    )
