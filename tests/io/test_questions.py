"""Files that could be misread are read correctly, or rejected with advice that leads to the correct table."""

import shlex
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import jaxinv
from jaxinv.spec.history_file import inline_history

FIXTURE_DIRECTORY = Path(__file__).with_name("files")
DAYS = list(pd.date_range("2024-03-01", periods=12).strftime("%Y-%m-%d"))
MONTHS = list(pd.date_range("2023-01-01", periods=24, freq="MS").strftime("%Y-%m"))


@pytest.fixture
def get_path(tmp_path):
    """Return a function from a fixture's name, or a file's text, to its path."""

    def write_file(source):
        if "\n" not in source:
            return FIXTURE_DIRECTORY / f"{source}.csv"
        (tmp_path / "sales.csv").write_text(source, encoding="utf-8")
        return tmp_path / "sales.csv"

    return write_file


def summarize_history(history, expected):
    """Return the total quantity if `expected` is a number, and otherwise each item's quantities."""
    if isinstance(expected, dict):
        return history.groupby("item", sort=False)["quantity"].agg(list).to_dict()
    return history["quantity"].sum()


def format_rows(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def format_marked_lines(heading, sale_label, other_label):
    """Return order lines with sales of 60, and 3 units with `other_label`."""
    rows = [(day, item, sale_label, 5) for day in DAYS[:6] for item in "AB"]
    return format_rows(f"Date,Item,{heading},Qty", [*rows, (DAYS[5], "A", other_label, 3)])


def format_numbered_lines(heading, minimum):
    """Return 30 order lines whose only numeric column sums to `30 * minimum + 145`."""
    rows = [(DAYS[index // 3], "AB"[index % 2], minimum + 37 * index % 11) for index in range(30)]
    return format_rows(f"Date,Item,{heading}", rows)


SIX_ROW_HEADER = (
    ",Nuts,Bolts\nUnit,kg,kg\nSeries 1 type,Original,Original\nStart,2024-01,2024-01\nCount,3,3\nID,X1,X2\n"
    "2024-01,4,10\n2024-02,5,12\n2024-03,6,11\n"
)
TWO_ITEMS = {"A": [2, 7, 5], "B": [1, 1, 8]}


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("unit-totals", {}, 582),
        ("unit-totals", {"item": "Material"}, 582),
        ("typed-returns", {"sign": {"Typ": "retoure"}}, 229),
        ("typed-returns", {"where": {"Typ": "Verkauf"}}, 268),
        ("typed-returns", {"where": {"Typ": ["Verkauf", "Retoure"]}, "sign": "Typ=Retoure"}, 229),
        ("typed-returns", {"where": ["Typ!=Retoure", "Artikel=Hemd", "Artikel=Hose"]}, 268),
        ("typed-returns", {"sign": 1}, 307),
        ("negative-issues", {"sign": -1}, 323),
        ("negative-issues", {"sign": "negative"}, 323),
        ("negative-issues", {"sign": -1, "returns": "net"}, -37),
        ("no-quantity", {"quantity": 1}, 150),
        (
            "date,item,type,qty\n2024-01-01,A,Issue,-9\n2024-01-01,A,Receipt,50\n2024-01-02,A,Issue,-4\n"
            "2024-01-02,A,Return,1\n",
            {"sign": [-1, "type=Return"]},
            {"A": [9, 3]},
        ),
        ("Item,Type,Jan,Feb,Mar\nA,Sale,5,6,7\nA,Return,1,0,2\n", {"sign": "Type=Return"}, {"A": [4, 6, 5]}),
        ("Part,Last Year P1,Last Year P2,Last Year P3\nA,2,7,5\nB,1,1,8\n", {}, TWO_ITEMS),
        ("Part,Current Year W1,Current Year W2,Current Year W3\nA,2,7,5\nB,1,1,8\n", {}, TWO_ITEMS),
        ("Part,W-01,W-02,W-03\nA,2,7,5\nB,1,1,8\n", {}, TWO_ITEMS),
        ("Part,Feb,Jan,Dec\nA,5,7,2\nB,8,1,1\n", {}, TWO_ITEMS),
        ("Part,202401,202312,202311\nA,5,7,2\nB,8,1,1\n", {}, TWO_ITEMS),
        ("Month,A,B\nFeb,5,8\nJan,7,1\nDec,2,1\n", {}, TWO_ITEMS),
        ("week,A,B\n1,5,8\n52,7,1\n51,2,1\n", {}, TWO_ITEMS),
        ("A,B\n5,8\n7,1\n2,1\n", {"date_order": "reverse"}, TWO_ITEMS),
        ("Part,Status,Jan,Feb,Mar\nA,Active,2,7,5\nB,Cancelled,1,1,8\n", {}, TWO_ITEMS),
        (
            "Date,Type,Count\n2024-01,Van,2\n2024-01,SUV,1\n2024-02,Van,7\n2024-02,SUV,1\n",
            {},
            {"Van": [2, 7], "SUV": [1, 1]},
        ),
        (
            "Date,Name,Qty\n2024-01,Return spring,2\n2024-01,Scrap book,1\n",
            {},
            {"Return spring": [2], "Scrap book": [1]},
        ),
        ("Date,Quantity,Amount\n2024-01,2,9.5\n2024-02,7,33\n", {}, {"Quantity": [2, 7]}),
        ("Date,Item,Quantity,Rating\n2024-01,A,2,4\n2024-01,B,1,3\n2024-02,A,7,5\n", {}, {"A": [2, 7], "B": [1]}),
        *[(format_numbered_lines(heading, 5000), {}, 150_145) for heading in ("Absatz", "Litres")],
        *[(format_numbered_lines(heading, 1), {}, 175) for heading in ("Order", "Myynti")],
        ("Month,A,B\nJan,2,1\nFeb,7,1\nMar,5,8\nAltogether,14,10\n", {}, TWO_ITEMS),
        ("Date,A,B\n2024-01,2,1\n2024-02,7,1\n2024-03,5,8\nAltogether,14,10\n", {}, TWO_ITEMS),
        ("Item,Description,Jan,Feb,Mar\nA,Nut,2,7,5\nB,Bolt,1,1,8\n", {}, TWO_ITEMS),
        ("Sales\n\n,2023,,2024\n,Q4,Q4,Q1\nPart,Nov,Dec,Jan\nA,2,7,5\nB,1,1,8\n", {"header_rows": 5}, TWO_ITEMS),
        ("2,1\n7,1\n5,8\n", {"header_rows": 0}, {"column 1": [2, 7, 5], "column 2": [1, 1, 8]}),
        (
            "Date,Item,Description,Customer,Carrier,Quantity,Amount\n2024-01-01,A,Nut,Kim,Post,2,9.5\n"
            "2024-01-01,B,Bolt,Lee,Courier,1,3\n2024-01-02,A,Nut,Max,Post,7,33\n",
            {},
            {"A": [2, 7], "B": [1]},
        ),
        (format_marked_lines("Payment", "Cash", "Credit card"), {}, 63),
        (format_marked_lines("Type", "Sale", "Return").replace("Return,3", "Return,-3"), {}, 57),
    ],
)
def test_file_is_read_without_a_question(source, options, expected, get_path):
    assert summarize_history(jaxinv.read_history(get_path(source), **options), expected) == expected


@pytest.mark.parametrize(
    ("source", "advice", "expected"),
    [
        ("negative-issues", "--sign -1", 323),
        ("typed-returns", "--sign Typ=Retoure", 229),
        ("no-quantity", "--quantity 1", 150),
        ("measure-rows", "--where Measure=Units", {"Lamp": [14, 9, 17, 12], "Desk": [3, 5, 2, 6]}),
        *[
            (
                format_marked_lines(heading, sale_label, other_label),
                f"--where {shlex.quote(f'{heading}={sale_label}')}",
                60,
            )
            for heading, sale_label, other_label in [
                ("Status", "Shipped", "Cancelled"),
                ("Status", "Completed", "Failed"),
                ("Transaction Type", "Stock Issue", "Stock Receipt"),
                ("TransactionTypeName", "Abgang", "Zugang"),
                ("In/Out", "O", "I"),
                ("Type", "Shipment", "Purchase"),
                ("Doc", "Invoice", "Credit"),
                ("Return reason", "", "Damaged"),
                ("Storno", "", "X"),
            ]
        ],
        ("Date,Movement,Qty\n2024-01,A,5\n2024-02,A,6\n2024-02,B,9\n", "--where Movement=A", {"Qty": [5, 6]}),
        ("Date,Chairs,Tables,Units\n2024-01,1,2,4\n2024-02,5,3,1\n", "--layout columns", 16),
        ("Date,SKU,Quantity,Sold\n2024-01,A,90,2\n2024-02,A,80,7\n", "--quantity Sold", 9),
        *[
            (f"Date,SKU,Units,{heading}\n2024-01,A,6,2\n2024-01,B,12,1\n2024-02,A,6,7\n", f"--quantity {heading}", 10)
            for heading in ("Demand", "Myynti")
        ],
        *[(format_numbered_lines(heading, 100), "--quantity 1", 30) for heading in ("Serial", "Zip", "Table")],
        *[(format_numbered_lines(heading, 1), "--quantity 1", 30) for heading in ("Account", "Client")],
        (format_numbered_lines("Myynti", 100), "--quantity Myynti", 3145),
        (
            "newest-first",
            "--date-order reverse",
            {"A1": [*range(7, 52, 4)], "A2": [23, 18, 22, 12, 21, 26, 23, 18, 19, 16, 26, 17]},
        ),
        *[
            (f"Part,{headings}\nA,5,7,2,4\n", "--date-order reverse", {"A": [4, 2, 7, 5]})
            for headings in (
                "1 week ago,2 weeks ago,3 weeks ago,4 weeks ago",
                "This month,1 month ago,2 months ago,3 months ago",
                "0,-1,-2,-3",
                "t,t-1,t-2,t-3",
                "Mois en cours,M-1,M-2,M-3",
                "Monat-1,Monat-2,Monat-3,Monat-4",
            )
        ],
        (
            "Part,This month,Last month,2 months ago,3 months ago,4 months ago\nA,5,7,2,4,9\n",
            "--date-order reverse",
            {"A": [9, 4, 2, 7, 5]},
        ),
        ("Teil,Monat -3,Monat -2,Monat -1,aktuell\nA,4,2,7,5\n", "--date-order file", {"A": [4, 2, 7, 5]}),
        ("Part,Stock,lag_1,lag_2,lag_3\nA,90,5,7,2\nB,40,8,1,1\n", "--date-order reverse", TWO_ITEMS),
        ("Part,Jan,Feb,Mar\nA,2,7,5\nB,1,1,8\nRange,3,8,13\n", "--totals skip", TWO_ITEMS),
        ("Part,Jan,Feb,Mar,Apr\nA,1,0,2,1\nB,0,2,1,1\nC,1,2,3,2\n", "--totals keep", 16),
        (format_marked_lines("Tipo", "Venta", "Devolución"), "--sign 'Tipo=Devolución'", 57),
        (format_marked_lines("Doc type", "Invoice", "Credit Note"), "--sign 'Doc type=Credit Note'", 57),
        (format_marked_lines("is_return", "False", "True"), "--sign is_return=True", 57),
        (format_marked_lines("Movement type", 601, 602), "--where 'Movement type=601'", 60),
        ("Date,Type,Qty\n2024-01-01,Sale,5\n2024-01-02,Sale,6\n2024-01-02,Return,1\n", "--sign Type=Return", 10),
        (
            format_rows(
                "Date,Item,Measure,Value", [(day, "A", *row) for day in DAYS for row in (("Units", 2), ("Price", 9))]
            ),
            "--where Measure=Units",
            24,
        ),
        (
            "Shop,Colour,Jan,Feb,Mar\nX,red,1,2,3\n,blue,4,0,6\nY,red,7,8,1\n,blue,1,1,1\n",
            "--item Shop --item Colour",
            {"X / red": [1, 2, 3], "X / blue": [4, 0, 6], "Y / red": [7, 8, 1], "Y / blue": [1, 1, 1]},
        ),
        (
            format_rows("Kvitto,Datum,Vara", [(70 + index, DAYS[index // 3], "AB"[index % 2]) for index in range(30)]),
            "--quantity 1",
            30,
        ),
        (
            format_rows("Klient,Date,Item", [(5000 + 37 * index % 11, DAYS[index // 3], "A") for index in range(30)]),
            "--quantity 1",
            30,
        ),
        ("Part,M-1,M-2,M-3\nA,5,7,2\nB,8,1,1\n", "--date-order reverse", TWO_ITEMS),
        ("Part,M-1,M-2,M-3\nA,2,7,5\nB,1,1,8\n", "--date-order file", TWO_ITEMS),
        ("Part,nykyinen,kk -1,kk -2,kk -3\nA,5,7,2,4\n", "--date-order reverse", {"A": [4, 2, 7, 5]}),
        ("Weeks ago,A,B\n1,5,8\n2,7,1\n3,2,1\n", "--date-order reverse", TWO_ITEMS),
        ("Period,A,B\nlatest,5,8\nlast -1,7,1\nlast -2,2,1\n", "--date-order reverse", TWO_ITEMS),
        (
            format_rows("date,Kettle,B", [(day, index + 1, 2) for index, day in enumerate(DAYS)]),
            "--layout columns",
            102,
        ),
        ("Part,Jan,Feb,Mar\nA,1,0,1\nB,0,1,1\nC,1,1,2\n", "--totals skip", 4),
        ("Part,Jan,Feb,Mar\nA,1,0,1\nB,0,1,1\nC,1,1,2\n", "--totals keep", 8),
        ("Date,A,B\n,-,$\n2024-01,2,1\n2024-02,7,1\n2024-03,5,8\n", "--header-rows 2", TWO_ITEMS),
        (",X,X\n,1,1\n,A,B\n,kg,kg\n2024-01,2,1\n2024-02,7,1\n2024-03,5,8\n", "--header-rows 4", TWO_ITEMS),
        (
            "Date,Status,Qty\n2024-01,Paid,3\n2024-01,Void,1\n2024-02,Sent,5\n",
            "--where Status=Paid --where Status=Sent",
            {"Qty": [3, 5]},
        ),
        (SIX_ROW_HEADER, "--header-rows 6", {"Nuts": [4, 5, 6], "Bolts": [10, 12, 11]}),
        (
            "Part,Jan-24,Feb-24,Mar-24\n" + "Plant 1,actual,actual,actual\n" * 5 + "A,2,7,5\nB,1,1,8\n",
            "--header-rows 6",
            TWO_ITEMS,
        ),
        (
            "Shop,X,X,Z,Z\nPart,A,B,A,B\n2024-01,1,2,3,9\n2024-02,5,6,1,8\n",
            "--header-rows 2",
            {"X / A": [1, 5], "X / B": [2, 6], "Z / A": [3, 1], "Z / B": [9, 8]},
        ),
        (
            "Shop,X,,Z,\nPart,A,B,A,B\n2024-01,1,2,3,9\n2024-02,5,6,1,8\n",
            "--header-rows 2",
            {"X / A": [1, 5], "X / B": [2, 6], "Z / A": [3, 1], "Z / B": [9, 8]},
        ),
        ("Item,Date,Qty\nA,2024-01-01,2\nA,2024-01-02,3\n,,99\n", "--where 'Date!='", {"A": [2, 3]}),
        ("Item,Date,Qty\nA,2024-01-01,2\nA,2024-01-02,3\n,2024-01-02,9\n", "--where 'Item!='", {"A": [2, 3]}),
        (
            format_rows("date,qty", [(day, 2) for day in ["2023-03-05", *DAYS]]),
            "--where 'date!=2023-03-05'",
            {"qty": [2] * 12},
        ),
        (format_rows("date,qty", [(day, 2) for day in ["2023-03-05", *DAYS]]), "--stray-dates keep", 26),
    ],
)
def test_advice_leads_to_expected_table(source, advice, expected, get_path, capture_api_call):
    path = get_path(source)
    with pytest.raises(jaxinv.InputError) as error_info:
        jaxinv.read_history(path)
    arguments = shlex.split(advice)
    keyword = arguments[0].removeprefix("--").replace("-", "_")
    # The message has the advice itself, or a placeholder and a list of the choices.
    message = str(error_info.value)
    column, separator, choice = arguments[1].rpartition("=")
    template = shlex.join([arguments[0], f"{column}=VALUE" if separator else "NAME"])
    suffix = f" (in Python or a spec: {keyword})"
    assert advice + suffix in message or (template + suffix in message and repr(choice) in message), message
    values = [int(text) if text.lstrip("-").isdecimal() else text for text in arguments[1::2]]
    history = jaxinv.read_history(path, **{keyword: values if len(values) > 1 else values[0]})
    assert summarize_history(history, expected) == expected
    (cli_history,), _ = capture_api_call("fit", path, *arguments)
    pd.testing.assert_frame_equal(cli_history, history)


@pytest.mark.parametrize(
    ("name", "expected"), [("utf8-symbols", ["Cola®", "Fanta™"]), ("rising-item", ["Kettle", "Toaster"])]
)
def test_item_names(name, expected):
    assert list(jaxinv.read_history(FIXTURE_DIRECTORY / f"{name}.csv")["item"].unique()) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_from_the_whole_file(encoding, tmp_path):
    (tmp_path / "sales.csv").write_text("item,qty\n" + f"{'A' * 999},1\n" * 250 + "Café,2\n", encoding=encoding)
    assert jaxinv.read_history(tmp_path / "sales.csv")["item"].iloc[-1] == "Café"


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp1251", ["Молоко", "Хлеб"]), ("shift_jis", ["りんご", "みかん"]), ("cp1253", ["Γάλα", "Ψωμί"])],
)
def test_encoding_option_reads_other_scripts(encoding, names, tmp_path):
    text = format_rows(",".join(["Date", *names]), [(day, 3, 4) for day in DAYS])
    (tmp_path / "sales.csv").write_text(text, encoding=encoding)
    assert list(jaxinv.read_history(tmp_path / "sales.csv", encoding=encoding)["item"].unique()) == names


def test_description_lists_item_names_that_differ_only_in_case(get_path):
    history = jaxinv.read_history(get_path("item,qty\nSoap,1\nSOAP,2\nBrush,4\n"))
    assert "despite similar names: 'Soap', 'SOAP'" in history.attrs["description"]


def test_stray_year_names_its_row(get_path):
    with pytest.raises(jaxinv.InputError, match="row 48: 2025-02-10 is far from the other dates"):
        jaxinv.read_history(get_path("stray-year"))
    history = jaxinv.read_history(get_path(get_path("stray-year").read_text().replace("2025", "2024")))
    assert history["period"].max() == pd.Timestamp("2024-07-28")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (
            format_rows("month,qty", [(month.replace("2024-02", "2025-02"), 3) for month in MONTHS]),
            {},
            "row 15: 2025-02-01 has a different year",
        ),
        (
            format_rows("Part," + ",".join(DAYS).replace("2024-03-05", "2025-03-05"), [("A", *[3] * 12)]),
            {},
            "2025-03-05 is far from the other dates",
        ),
        (
            format_rows(
                "Date,Store,Item,Qty", [(day, store, item, 2) for day in DAYS for store in "XY" for item in "AB"]
            ),
            {},
            "the item could be any of 'Store', 'Item'",
        ),
        ("typed-returns", {"where": "Typ=Sale"}, "no row satisfies where='Typ=Sale'; 'Typ' has 'Verkauf', 'Retoure'"),
        ("typed-returns", {"where": "Typ!=Retour"}, "'Typ' has the values 'Verkauf', 'Retoure', which may not all be"),
        ("typed-returns", {"where": "Tpy=Sale"}, "there is no column 'Tpy'"),
        ("typed-returns", {"where": "Sale"}, "where must be COLUMN=VALUE"),
        ("typed-returns", {"sign": 2}, "sign must be 1"),
        ("typed-returns", {"header_rows": "six"}, "header_rows must be a non-negative integer"),
        ("typed-returns", {"header_rows": 500}, "contains no rows of data"),
    ],
)
def test_error_names_the_cause(source, options, message, get_path):
    with pytest.raises(jaxinv.InputError, match=message):
        jaxinv.read_history(get_path(source), **options)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("#REF!", "'#REF!' in column 'B' is a spreadsheet error"), ("=B3*2", "the formula in column 'B' has no stored")],
)
def test_workbook_cell_without_a_value_is_rejected_if_used(cell, message, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["date", "A", "B"], [DAYS[0], 4, 1], [DAYS[1], 9, cell], [DAYS[2], 2, cell]):
        workbook.active.append(row)
    workbook.save(tmp_path / "sales.xlsx")
    with pytest.raises(jaxinv.InputError, match=f"row 3: {message}"):
        jaxinv.read_history(tmp_path / "sales.xlsx")
    assert jaxinv.read_history(tmp_path / "sales.xlsx", quantity="A")["quantity"].tolist() == [4, 9, 2]


def test_where_matches_typed_cells_and_applies_to_the_flag_file():
    sales = pd.DataFrame({"date": DAYS[:2] * 2, "store": [1, 1, 2, 2], "void": False, "qty": [3, 4, 5, 6]})
    flags = sales[["date", "store"]].assign(in_stock=[0, 1, 1, 0])
    history = jaxinv.read_history(sales, where={"store": 2, "void": False}, in_stock=flags)
    assert history[["quantity", "in_stock"]].to_numpy().tolist() == [[5, True], [6, False]]


def test_spec_passes_reading_options(get_path):
    path = get_path("Ledger\ndate,type,qty\n2024-01-01,out,-4\n2024-01-02,out,-6\n2024-01-02,scrap,-1\n")
    read = {"where": {"type": "out"}, "sign": -1, "header_rows": 2}
    assert inline_history({"kind": "bootstrap", "file": path.name, "read": read}, path.parent)["values"] == [4, 6]
