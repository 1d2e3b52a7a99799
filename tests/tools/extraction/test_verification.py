import pytest

from desktop.tools.extraction.verification import find_unverified_fields


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234.5, "Total £1,234.50"),
        (1234.5, "Summe 1.234,50 €"),
        ("1234.50", "Total 1 234,50 EUR"),
        ("€12.30", "2 12,30"),
        (-8, "Refund (8.00)"),
        (250.0, "Qty 3 250.00"),
        ("2026-03-04", "Date: 04/03/26"),
        ("2026-03-04", "March 4th, 2026"),
        ("2026-03-04", "04-MAR-2026"),
        ("2026-03-04", "4. März 2026"),
        ("2026-03-04", "2026年3月4日"),
        ("Corner Shop", "no such words"),
        (None, ""),
        (True, ""),
    ],
)
def test_a_value_in_another_spelling_is_verified(value, text):
    assert find_unverified_fields({"field": value}, text) == []


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234.5, "Total 1,243.50"),
        (1230, "Total 12.30"),
        ("$99.00", "Total 9.90"),
        ("2026-03-04", "Date: 04/05/2026"),
        ("2026-03-04", "4 April 2026"),
        ("2025-03-04", "2026-03-04"),
    ],
)
def test_an_amount_or_date_that_the_text_lacks_is_marked(value, text):
    assert find_unverified_fields({"field": value}, text) == ["field"]
