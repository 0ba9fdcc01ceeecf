"""Synthetic files in the layouts of real exports."""

import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxinv
from jaxinv.io import file_formats
from jaxinv.io.items import read_items
from tests.support import make_history

FIXTURE_DIRECTORY = Path(__file__).with_name("files")


def get_quantities_by_item(history):
    return history.groupby("item", sort=False)["quantity"].agg(list).to_dict()


@pytest.mark.parametrize(
    ("name", "options", "expected", "days_apart"),
    [
        ("hour-column", {}, {"Plasters": [3, 5, 2], "Syrup": [1, 0, 4]}, 1),
        ("numbered-stores", {}, {"1": [10, 12, 11], "2": [200, 220, 210]}, 7),
        ("numbered-stores", {"quantity": "Weekly_Sales"}, {"1": [10, 12, 11], "2": [200, 220, 210]}, 7),
        (
            "day-columns-two-keys",
            {},
            {"nut / north": [1, 0, 2, 3], "bolt / north": [0, 4, 1, 1], "nut / south": [5, 5, 0, 2]}
            | {"bolt / south": [2, 0, 0, 6]},
            None,
        ),
        ("months-and-stock", {}, {"A-1": [10, 12, 9, 14], "A-2": [5, 7, 6, 8]}, None),
        ("months-and-stock", {"item": "Sku", "layout": "rows"}, {"A-1": [10, 12, 9, 14], "A-2": [5, 7, 6, 8]}, None),
        ("rows-quantity-inverted", {"layout": "rows", "quantity": "W0"}, {"A": [10, 30, 20], "B": [8, 4, 6]}, None),
        (
            "rows-quantity-inverted",
            {"layout": "rows", "quantity": ["W0", "W1", "W2"]},
            {"A": [10, 30, 20], "B": [8, 4, 6]},
            None,
        ),
        ("yearweek-unsorted", {}, {"A": [1, 2, 3], "B": [10, 20, 30]}, 7),
        ("week-53", {}, {"A": [5, 6, 7, 8, 9]}, 7),
        ("weeks-as-months", {}, {"A": [5, 6, 7, 8]}, 7),
        ("weeks-as-months", {"period": "week"}, {"A": [5, 6, 7, 8]}, 7),
        ("year-and-week", {}, {"A": [1, 2, 3, 10, 20, 30]}, 7),
        ("year-by-month", {}, {"quantity": [*range(11, 23), *range(21, 33), *range(31, 43)]}, 31),
        ("two-monthly", {}, {"qty": [10, 12, 9, 11, 10, 13, 10]}, 60),
        ("pivot-subtotals-wide", {}, {"Nuts": [5, 6, 7], "Bolts": [1, 2, 3], "Glue": [2, 2, 2]}, 31),
        ("year-number-dates", {}, {"Sales": [20, 25, 22, 30]}, None),
        ("accounting", {"decimal": "."}, {"Nuts": [1200, 0, 800], "Bolts": [-3, 4, 5]}, 7),
        ("two-row-header-two-years", {}, {"A": [*range(1, 16)], "B": [*range(21, 36)]}, 31),
        ("metadata-under-header", {}, {"Nuts": [4, 5, 6, 3], "Bolts": [10, 12, 11, 9]}, 31),
    ],
)
def test_export_is_parsed(name, options, expected, days_apart):
    history = jaxinv.read_history(FIXTURE_DIRECTORY / f"{name}.csv", **options)
    assert get_quantities_by_item(history) == expected
    assert history["period"][1] - history["period"][0] == (pd.Timedelta(days=days_apart) if days_apart else 1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rows-quantity-inverted", {}, "'W0', 'Scaled 0'; name the first with --layout rows"),
        ("accounting", {}, "'1,200' in column 'Nuts' has an ambiguous decimal mark"),
        ("year-number-dates", {"layout": "rows"}, "has no sequence of period columns"),
    ],
)
def test_ambiguous_export_is_rejected(name, options, message):
    with pytest.raises(ValueError, match=message):
        jaxinv.read_history(FIXTURE_DIRECTORY / f"{name}.csv", **options)


DAILY_SALES = pd.DataFrame({"item": "old", "date": pd.date_range("2024-01-03", "2024-12-10"), "qty": 1})


@pytest.mark.parametrize("suffix", ["gz", "zip", "xz", "bz2"])
def test_compressed_file_is_read_up_to_size_limit(suffix, tmp_path, monkeypatch):
    path = tmp_path / f"sales.csv.{suffix}"
    DAILY_SALES.to_csv(path, index=False)
    assert jaxinv.read_history(path)["quantity"].sum() == len(DAILY_SALES)
    monkeypatch.setattr(file_formats, "MAX_BYTES", 2000)
    with pytest.raises(ValueError, match="decompresses to more than the limit"):
        jaxinv.read_history(path)


def test_aggregation_excludes_partial_periods():
    sales = pd.concat([DAILY_SALES, DAILY_SALES.query("date >= '2024-07-01'").assign(item="new")])
    assert get_quantities_by_item(jaxinv.read_history(sales, period="week")) == {"old": [7] * 48, "new": [7] * 23}
    months = jaxinv.read_history(sales, period="month")
    assert get_quantities_by_item(months)["old"] == [29, 31, 30, 31, 30, 31, 31, 30, 31, 30]
    assert "a total of 49 in partial months excluded" in months.attrs["description"]
    business_days = pd.DataFrame({"date": pd.bdate_range("2024-06-01", "2024-08-31"), "qty": 1})
    assert jaxinv.read_history(business_days, period="month")["quantity"].tolist() == [20, 23, 22]


def test_typed_sources_and_explicit_encoding(tmp_path):
    sales = DAILY_SALES[:3].assign(qty=decimal.Decimal("1.125"))
    sales.to_parquet(tmp_path / "parts", partition_cols=["item"])
    assert get_quantities_by_item(jaxinv.read_history(tmp_path / "parts")) == {"old": [1.125] * 3}
    sales.to_csv(tmp_path / "sales.csv", encoding="utf-8-sig", index=False)
    assert get_quantities_by_item(jaxinv.read_history(tmp_path / "sales.csv", encoding="utf-8-sig")) == {
        "old": [1.125] * 3
    }
    weekly = jaxinv.read_history(pd.Series([4, 2, 9], pd.period_range("2024-01-01", periods=3, freq="W")))
    assert weekly["period"].tolist() == list(pd.date_range("2024-01-01", periods=3, freq="7D"))


def test_stock_flags_from_column_or_file_with_future_context():
    sales = DAILY_SALES[:4].assign(qty=[5, 0, 3, None], promo=[None, None, None, "yes"])
    flags = sales.drop(columns=["qty", "promo"]).assign(**{"In stock": ["TRUE", "no", "", ""]})
    for history in (
        jaxinv.read_history(sales.merge(flags), context="promo"),
        jaxinv.read_history(sales, context="promo", in_stock=flags),
    ):
        rows = history[["quantity", "in_stock", "promo"]].to_numpy(float)
        np.testing.assert_array_equal(rows, [[5, 1, 0], [0, 0, 0], [3, 1, 0], [np.nan, 1, 1]])
    with pytest.raises(ValueError, match="has none of the items"):
        jaxinv.read_history(sales, in_stock=flags.assign(item=list("abcd")))


def test_total_detection_uses_values_and_can_be_disabled():
    sales = pd.DataFrame({"Soap": [50, 61, 72, 9], "Colgate Total": [14, 30, 25, 88], "Both": [64, 91, 97, 97]})
    assert list(get_quantities_by_item(jaxinv.read_history(sales, layout="columns"))) == ["Soap", "Colgate Total"]
    assert len(get_quantities_by_item(jaxinv.read_history(sales, layout="columns", totals="keep"))) == 3


def test_item_table_with_aliases_and_composite_key(tmp_path):
    (tmp_path / "items.csv").write_text(
        "Stock list\n\nStore;Product;Note;End Inventory;In Transit W+2;Fill rate;MOQ\n"
        "1;NUT;new;3,5;4;97,5%;\n1;bolt;;0;;;6\n"
    )
    items, description = read_items(
        tmp_path / "items.csv", make_history(**{"1 / nut": [1], "1 / bolt": [1]}), needs_stock=True
    )
    assert items.fillna(-1).to_dict("index") == {
        "1 / nut": {"on_hand": 3.5, "due_2": 4, "fill_rate": 0.975, "min_order": -1},
        "1 / bolt": {"on_hand": 0, "due_2": -1, "fill_rate": -1, "min_order": 6},
    }
    assert "not used: 'Note'" in description


def test_item_column_takes_precedence_as_key():
    table = pd.DataFrame({"item": ["A", "N"], "on_hand": [1, 2], "replaces": ["B", "A"]})
    assert read_items(table, make_history(A=[1], B=[1]), needs_stock=True)[0]["on_hand"].to_dict() == {"A": 1, "N": 2}


def format_csv(header, *rows):
    return "\n".join(",".join(map(str, row)) for row in (header, *rows))


MONTHS = list(pd.date_range("2024-01", periods=12, freq="MS").strftime("%b"))
WEEKS = [*range(1, 11), 12, 13]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Item,Jan-24,Feb-24,Mar-24,Q1 2024,Apr-24\nA,1,2,3,6,4", {"A": [1, 2, 3, 4]}),
        (format_csv(["item", *(f"W{n}" for n in WEEKS)], ["A", *WEEKS]), {"A": [*range(1, 11), 0, 12, 13]}),
        ("item,W4,W3,W2,W1\nA,9,5,7,2\nB,1,1,1,8", {"A": [2, 7, 5, 9], "B": [8, 1, 1, 1]}),
        (
            format_csv(["Year", *MONTHS[3:], *MONTHS[:3]], [2022, *range(12)], [2023, *range(12, 24)]),
            {"quantity": [*range(24)]},
        ),
        (
            format_csv(["Month", 2022, 2023, 2024], *([name, n, n + 12, n + 24] for n, name in enumerate(MONTHS))),
            {"quantity": [*range(36)]},
        ),
        ("week,sales\n51,4\n52,9\n1,2\n2,6", {"sales": [4, 9, 2, 6]}),
        ("Year,Month,M3,M4,M5\n2024,1,7,2,9\n2024,2,5,8,4", {"M3": [7, 5], "M4": [2, 8], "M5": [9, 4]}),
        ("Month,Item 1,Item 2,Item 3\nJan,7,2,9\nFeb,5,8,4", {"Item 1": [7, 5], "Item 2": [2, 8], "Item 3": [9, 4]}),
        (
            format_csv(
                ["item", "date", "qty"],
                *([item, f"2024-01-{day + 7 * n:02}", n] for item, day in (("A", 1), ("B", 3)) for n in range(4)),
            ),
            {"A": [0, 1, 2, 3], "B": [0, 1, 2, 3]},
        ),
    ],
)
def test_periods_are_ordered_without_spurious_gaps(text, expected, tmp_path):
    (tmp_path / "sales.csv").write_text(text)
    assert get_quantities_by_item(jaxinv.read_history(tmp_path / "sales.csv")) == expected


def test_week_with_extra_blanks_is_excluded():
    days = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=35), "qty": ([10] * 6 + [None]) * 5})
    days.loc[[15, 16], "qty"] = None
    assert jaxinv.read_history(days, period="week")["quantity"].tolist() == [60] * 4
