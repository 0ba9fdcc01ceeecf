import pandas as pd
import pytest

import jaxinv
from tests.support import SHARED_FILES, needs_shared_data, read_shared_history

DAYS = pd.to_datetime(["2024-01-12", "2024-01-13", "2024-01-14"])
EXPECTED_HISTORY = pd.DataFrame(
    {"item": ["Café"] * 3 + ["007"] * 3, "period": [*DAYS] * 2, "quantity": [1200.5, 0, 3, 4, 5, 6]}
)
WIDE_CSV = "date,Café,007\n2024-01-12,1200.5,4\n2024-01-13,0,5\n2024-01-14,3,6\n"
LONG_CSV = "sku,date,qty\n" + "".join(
    f"{item},{day:%Y-%m-%d},{quantity:g}\n" for item, day, quantity in EXPECTED_HISTORY.to_numpy()
)


def read_content(content, directory, name="sales.csv", **options):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return jaxinv.read_history(directory / name, **options)


def assert_expected_history(history):
    assert list(history) == ["item", "period", "quantity"]
    assert history.to_numpy().tolist() == EXPECTED_HISTORY.to_numpy().tolist()


def reformat_dates(date_format):
    return "".join(
        line if n == 0 else f'"{DAYS[n - 1]:{date_format}}"' + line[10:]
        for n, line in enumerate(WIDE_CSV.splitlines(True))
    )


@pytest.mark.parametrize(
    "content",
    [
        WIDE_CSV,
        LONG_CSV,
        "part,2024-01-12,2024-01-13,2024-01-14,min,max\nCafé,1200.5,0,3,0,1200.5\n007,4,5,6,4,6\n",
        "when,sku,qty,unit price\n2024-01-12 09:00,Café,1000,2\n2024-01-12 17:30,Café,200.5,2\n"
        "2024-01-14 08:00,Café,4,2\n"
        "2024-01-14 09:00,Café,-1,2\n2024-01-13 09:00,007,5,1\n2024-01-12 09:00,007,4,1\n2024-01-14 09:00,007,6,1\n",
        WIDE_CSV.replace(",", ";").replace("1200.5", "1.200,5"),
        WIDE_CSV.replace(",", "\t").replace("1200.5", "1 200.5"),
        WIDE_CSV.replace("1200.5", '"1,200.5"').replace("\n", "\r\n").encode("utf-8-sig"),
        LONG_CSV.encode("utf-16"),
        LONG_CSV.encode("cp1252"),
        "Sales report\nExported by Kim\n\n"
        + WIDE_CSV.replace("\n2024-01-13", "\n,,\n\n2024-01-13")
        + "Total,1203.5,15\n\nSource: tills\n",
        "sep=;\n" + LONG_CSV.replace(",", ";").replace("sku;date;qty", " SKU ; Date ; QTY "),
        ",year,date,Café,007,Total\n1,2024,2024-01-12,1200.5,4,1204.5\n2,2024,2024-01-13,0,5,5\n3,2024,2024-01-14,3,6,9\n",
        "Year,Month,Day,Café,007\n2024,1,12,1200.5,4\n2024,1,13,0,5\n2024,1,14,3,6\n",
        *map(
            reformat_dates,
            [
                "%d/%m/%Y",
                "%m/%d/%Y",
                "%d.%m.%Y",
                "%d-%b-%y",
                "%B %d, %Y",
                "%a %d %b %Y",
                "%Y%m%d",
                "%Y-%m-%dT00:00:00Z",
            ],
        ),
    ],
)
def test_text_formats_yield_same_history(content, tmp_path):
    assert_expected_history(read_content(content, tmp_path))


def test_workbook_parquet_and_dataframe_sources(tmp_path):
    wide = EXPECTED_HISTORY.pivot(index="period", columns="item", values="quantity")[["Café", "007"]]
    wide.to_excel(tmp_path / "sales.xlsx", startrow=2, startcol=1)
    EXPECTED_HISTORY.to_parquet(tmp_path / "sales.parquet")
    for source in (tmp_path / "sales.xlsx", tmp_path / "sales.parquet", EXPECTED_HISTORY, wide):
        assert_expected_history(jaxinv.read_history(source))
    assert jaxinv.read_history(pd.Series([3, 1, 4]))[["period", "quantity"]].to_numpy().tolist() == [
        [1, 3],
        [2, 1],
        [3, 4],
    ]
    with pd.ExcelWriter(tmp_path / "two.xlsx") as writer:
        wide.to_excel(writer, sheet_name="new")
        (2 * wide).to_excel(writer, sheet_name="old")
    assert_expected_history(jaxinv.read_history(tmp_path / "two.xlsx", sheet="new"))
    with pytest.raises(ValueError, match=r"'new', 'old'.*--sheet"):
        jaxinv.read_history(tmp_path / "two.xlsx")


@pytest.mark.parametrize(
    ("content", "expected_fragments", "options"),
    [
        (
            "date,sales\n01/02/2024,1\n02/02/2024,2\n",
            ["row 2", "2024-02-01", "2024-01-02", "--date-order"],
            {"date_order": "dmy"},
        ),
        ("date;sales\n2024-01-01;1.234\n2024-01-02;2\n", ["row 2", "'1.234'", "--decimal"], {"decimal": ","}),
        ("shop,colour,sales\na,x,1\nb,y,2\n", ["'shop', 'colour'", "--item"], {"item": ["shop", "colour"]}),
        ("sku,sold,returned\na,1,0\nb,5,1\n", ["'sold', 'returned'", "--quantity"], {"quantity": "SOLD"}),
        ("store,sales\n7,10\n7,12\n9,11\n", ["'store', 'sales'", "--layout columns"], {"item": "store"}),
        (
            "ordered,shipped,qty\n2024-01-01,2024-01-03,1\n2024-01-02,2024-01-09,4\n",
            ["'ordered', 'shipped'", "--date"],
            {"date": "ordered", "quantity": "qty"},
        ),
        ("year,max\n2020,5\n2021,7\n", ["'max' was classified as not demand", "--quantity"], {"quantity": "max"}),
        (WIDE_CSV.replace(",5\n", ",5o\n"), ["row 3", "'5o'", "column '007'"], None),
        (WIDE_CSV.replace("01-13", "13-13"), ["row 3", "not a date"], None),
        (WIDE_CSV.replace("1200.5", "1200,5"), ["row 2", "more cells than the header"], None),
        (WIDE_CSV.replace("2024-01-14", "1924-01-14"), ["1924-01-14", "check the dates"], None),
        ("a,b\n1,5\n3,1\n2,2\n6,8\n", ["row 5", "sum of the rows above"], None),
        ("day,sales\nJan-01,1\nJan-02,5\n", ["no year"], None),
        ("day,sales\n31-Jan,1\n07-Feb,5\n14-Feb,5\n", ["no year"], None),
        ("date,id,demand\n2024-01-01,7,1\n2024-01-01,7,5\n2024-01-02,9,2\n", ["'id' may be the item"], {"item": "id"}),
        ("date,Bolts,Air Max\n2024-01-01,7,1\n2024-01-02,9,5\n", ["'Air Max' may or may not"], {"layout": "columns"}),
        (
            "date,sales\n" + "".join(f"2024-{n:02}-{28 - n % 3},4\n" for n in range(1, 9)),
            ["days apart", "--period"],
            {"period": "month"},
        ),
        ("date,sales\n", ["no rows of data"], None),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, ["--encoding"], None),
    ],
)
def test_error_names_location_and_resolving_option(content, expected_fragments, options, tmp_path):
    with pytest.raises(ValueError) as error_info:
        read_content(content, tmp_path)
    assert all(fragment in str(error_info.value) for fragment in ["sales.csv", *expected_fragments]), error_info.value
    assert options is None or len(read_content(content, tmp_path, **options)) >= 2


def test_missing_rows_are_zero_and_blank_cells_are_excluded(tmp_path):
    history = read_content("month,a,b\n2024-01,1,\n2024-02,NA,2\n2024-04,4,3\n", tmp_path)
    assert [(item, period.month, quantity) for item, period, quantity in history.to_numpy()] == [
        ("a", 1, 1), ("a", 3, 0), ("a", 4, 4), ("b", 2, 2), ("b", 3, 0), ("b", 4, 3),
    ]  # fmt: skip
    assert "2 months with no row are zeros; 2 blank cells excluded" in history.attrs["description"]


def test_returns_are_netted_or_ignored(tmp_path):
    order_lines = "date,qty\n2024-01-05,5\n2024-01-07,-2\n2024-01-08,-1\n2024-01-22,4\n"
    assert read_content(order_lines, tmp_path, period="week")["quantity"].tolist() == [3, -1, 0, 4]
    assert read_content(order_lines, tmp_path, period="week", returns="ignore")["quantity"].tolist() == [5, 0, 0, 4]


@needs_shared_data
@pytest.mark.parametrize("name", SHARED_FILES)
def test_real_files_match_expected_totals(name):
    items, periods, item, total = SHARED_FILES[name][1:]
    history = read_shared_history(name)
    assert (history["item"].nunique(), history["period"].nunique()) == (items, periods)
    assert history["quantity"][(history["item"] == item) | (item is None)].sum() == pytest.approx(total, abs=0.005)


@needs_shared_data
def test_real_files_with_blanks_returns_and_ambiguous_items():
    assert len(read_shared_history("carparts")) == 130_252
    assert read_shared_history("online-retail", returns="ignore").query("item == '85123A'")["quantity"].sum() == 41_664
    for name, candidate in (("online-retail", "'StockCode'"), ("vendas-combustivel", "'PRODUTO'")):
        with pytest.raises(ValueError, match=candidate):
            read_shared_history(name, item=None)


@pytest.mark.parametrize("headings", ["d_1,d_2,d_3", "Jan,Feb,Mar", "1,2,3", "202251,202252,202301"])
def test_row_layout_accepts_period_heading_formats(headings, tmp_path):
    history = read_content(f"id,{headings}\nx,5,0,2\ny,9,7,7\n", tmp_path)
    assert history.groupby("item")["quantity"].agg(list).to_dict() == {"x": [5, 0, 2], "y": [9, 7, 7]}


def test_sparse_order_lines_are_zero_filled(tmp_path):
    order_lines = "date,sku,qty\n2024-01-01,a,1\n2024-01-04,b,2\n2024-01-09,a,3\n"
    assert read_content(order_lines, tmp_path)["item"].value_counts().to_dict() == {"a": 9, "b": 9}
    assert read_content(order_lines, tmp_path, layout="long")["item"].value_counts().to_dict() == {"a": 9, "b": 1}
