"""The item table's statuses, lead times, open orders and reading options."""

import json
from pathlib import Path

import pandas as pd
import pytest

import jaxinv
from jaxinv.io.items import ITEM_READ_OPTIONS, read_items
from jaxinv.io.lead_times import parse_lead_time

FIXTURE_DIRECTORY = Path(__file__).with_name("files")
SALES_PATH = FIXTURE_DIRECTORY / "steady.csv"


def build_history(frequency="7D", **read_options):
    """Return a history of the item A. If it is weekly, its last quantity is in the week from 2024-02-19."""
    periods = pd.date_range(end="2024-02-26", periods=5, freq=frequency) if frequency else range(5)
    history = pd.DataFrame({"item": "A", "period": periods, "quantity": [1, 2, 3, 4, None]})
    history.attrs = {"read_options": read_options} if read_options else {}
    return history


def read_row(columns, frequency="7D"):
    items, _ = read_items(pd.DataFrame([{"item": "A"} | columns]), build_history(frequency), needs_stock=False)
    return items.iloc[0].to_dict()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Status": "End of Life"}, {"status": "discontinued"}),
        ({"Lifecycle": "PHASE-OUT"}, {"status": "discontinued"}),
        ({"Item status": "Launch"}, {"status": "new"}),
        ({"status": "Active", "PO status": "closed"}, {"status": "active"}),
        ({"lead_time": "14 days"}, {"lead_time": 2}),
        ({"lead_time": "15d"}, {"lead_time": 3}),
        ({"lead_time": "10 working days"}, {"lead_time": 2}),
        ({"Lead time (days)": 10}, {"lead_time": 2}),
        ({"lead_time_days": "3w"}, {"lead_time": 3}),
        ({"Lieferzeit (Monate)": 1}, {"lead_time": 5}),
        ({"on_order": 5, "due_date": "2024-02-26"}, {"due_1": 5, "overdue": 0}),
        ({"Qty on PO": 5, "ETA": pd.Timestamp("2024-03-10"), "PO number": 81}, {"due_2": 5, "overdue": 0}),
        ({"Qty on PO": 5, "Due": "25.02.2024", "due_1": 2}, {"due_1": 7, "overdue": 5}),
        ({"Qty. on Purch. Order": 5, "ETA": "2024-03-04"}, {"due_2": 5, "overdue": 0}),
        ({"due_week_2": 5, "Pos": 1, "Receipt date": "2024-01-01"}, {"due_2": 5}),
        ({"Supplier lead time (days)": 14}, {"lead_time": 2}),
        (
            {"on_order_1": 5, "eta_1": "04/03/2024", "Open PO 2 qty": 6, "PO 2 due date": "18/03/2024"},
            {"due_2": 5, "due_4": 6, "overdue": 0},
        ),
        ({"on_order_2": 5, "Last order date": "2024-01-01", "Reorder qty": 9, "Transit days": 4}, {"due_2": 5}),
        ({"on_order": 0, "ETA": None}, {"overdue": 0}),
    ],
)
def test_columns_are_converted(columns, expected):
    assert read_row(columns) == expected


@pytest.mark.parametrize(
    ("columns", "frequency", "message"),
    [
        ({"status": "B"}, "7D", "row 1: 'B' in column 'status' must be one of 'active', 'new', 'discontinued'"),
        ({"lead_time": "2 weeks"}, None, "row 1: 'lead_time' has a unit, but the history has no dates"),
        ({"lead_time": "-2 weeks"}, "7D", "must be a non-negative integer"),
        ({"lead_time": "2 moons"}, "7D", "'2 moons' in column 'lead_time' is not a number"),
        *[
            ({heading: 5}, "7D", f"'{heading}' may be open orders")
            for heading in ("Number on order", "On Ord", "POs", "Offene Bestellungen", "due 3/4", "due 2024-03-04")
        ],
        ({"Qty. on Purch. Order": 5}, "7D", "has no arrival period"),
        ({"due_day_14": 5}, "7D", "'due_day_14' counts days, but the history has weeks"),
        ({"On order month 2": 5}, "7D", "counts months, but the history has weeks"),
        (
            {"Qty ordered": 500, "Qty received": 450, "Due date": "2024-03-04"},
            "7D",
            "still to be received in 'on_order'",
        ),
        ({"Back ordered": 5, "ETA": "2024-03-04"}, "7D", "'Back ordered' may be open orders"),
        ({"Supplier lead time": 3}, "7D", "call it 'lead_time' if .* 'lead_time_days'"),
        ({"Lieferzeit": 3}, "7D", "call it 'lead_time' if"),
        ({"Discontinued": "yes"}, "7D", "call it 'status' and write 'active' or 'discontinued'"),
        ({"State": "Obsolete"}, "7D", "row 1: the column 'State' marks an item as discontinued; call it 'status'"),
        ({"Inbound": 5}, "7D", "'Inbound' has no arrival period"),
        ({"on_order": 5, "ETA": None}, "7D", "row 1: an open order has no arrival period, because 'ETA' is blank"),
        ({"on_order": 5, "In transit": 2, "ETA": "2024-03-04"}, "7D", "pair each quantity with one date"),
        ({"Customer open orders": 5, "Due date": "2024-03-04"}, "7D", "may be open orders"),
        ({"Amount": 5, "ETA": "2024-03-04"}, "7D", "'ETA' has due dates without quantities"),
        ({"on_order": 5, "ETA": "4-Mar"}, "7D", "'4-Mar' in column 'ETA' is not a date with a year"),
        ({"on_order": 5, "ETA": "04/03/2024"}, "7D", "--items-date-order"),
        ({"on_order": 5, "ETA": "2124-03-04"}, "7D", "more than 1,000 weeks after"),
        ({"on_order": 5, "ETA": "2024-03-04"}, None, "the history has no dates"),
        ({"2024-03-04": 5}, "7D", "call the next period's 'due_1'"),
    ],
)
def test_invalid_columns_are_rejected(columns, frequency, message):
    with pytest.raises(jaxinv.InputError, match=message):
        read_row(columns, frequency)


def test_blank_status_is_nan():
    table = pd.DataFrame({"item": ["A", "B"], "status": ["", "obsolete"]})
    assert read_items(table, build_history(), False)[0]["status"].isna().tolist() == [True, False]


def test_open_order_without_a_date_is_asked_about():
    history = jaxinv.read_history(SALES_PATH)
    path = FIXTURE_DIRECTORY / "open-order-items.csv"
    with pytest.raises(jaxinv.InputError, match=r"'Qty on PO' has no arrival period; add a column 'due_date'.*'due_1'"):
        read_items(path, history, needs_stock=True)
    table = pd.read_csv(path)
    for corrected in (table.assign(due_date=["2024-02-28", None]), table.rename(columns={"Qty on PO": "due_1"})):
        assert read_items(corrected, history, needs_stock=True)[0]["due_1"].to_dict() == {"Soap": 500, "Brush": 0}


@pytest.mark.parametrize(("frequency", "unit"), [("7D", "weeks"), ("MS", "months")])
def test_implausible_lead_time_states_the_assumed_unit(frequency, unit):
    items, description = read_items(pd.DataFrame({"item": ["A"], "lead_time": [14]}), build_history(frequency), False)
    assert items["lead_time"].tolist() == [14]
    assert f"are in {unit}, up to 14; if they are days, call the column 'lead_time_days'" in description


@pytest.mark.parametrize(
    ("value", "frequency", "expected"),
    [(3, None, 3), ("3", None, 3), ("14 days", "7D", 2), ("2w", "D", 14), ("3 weeks", "14D", 2), ("30 days", "MS", 1)],
)
def test_lead_time_option_is_converted(value, frequency, expected):
    assert parse_lead_time(value, build_history(frequency)) == expected


@pytest.mark.parametrize("value", [-1, 1.5, "soon", None, "2 weeks"])
def test_invalid_lead_time_option_is_rejected(value):
    with pytest.raises(jaxinv.InputError, match=f"got lead_time={value!r}"):
        parse_lead_time(value, build_history(None))


@pytest.mark.parametrize("flag", ["--decimal", "--items-decimal"])
def test_decimal_option_reaches_the_item_table(flag, capture_api_call):
    path = FIXTURE_DIRECTORY / "thousands-items.csv"
    with pytest.raises(jaxinv.InputError, match=f"{flag} "):
        read_items(path, jaxinv.read_history(SALES_PATH), needs_stock=True)
    (history, _), keywords = capture_api_call("orders", SALES_PATH, "--items", path, flag, ".", "--lead-time", "2w")
    options = {name: value for name, value in keywords.items() if name in ITEM_READ_OPTIONS}
    assert read_items(path, history, True, options)[0]["on_hand"]["Soap"] == 1250
    assert keywords["lead_time"] == "2w"
    assert json.loads(json.dumps(history.attrs)) == history.attrs


@pytest.mark.parametrize(
    ("content", "column", "expected"),
    [
        (b"item;on_hand\nA;1.250\n", "on_hand", 1250),
        (b"item,on_hand\nA,1.250\n", "on_hand", 1.25),
        (b"item;on_hand;unit_cost\nA;1.250;0.5\n", "on_hand", 1.25),
        (b"item;on_order;eta\nA;5;04/03/2024\n", "due_2", 5),
        (b"item;on_order;eta\nA;5;03/13/2024\n", "due_3", 5),
        ("item;on_hand\nA;1\nЩи;7\n".encode("cp1251"), "on_hand", 7),
        ("item;on_hand\nA;1\nЩи;7\n".encode(), "on_hand", 7),
    ],
)
def test_history_options_apply_only_to_ambiguous_cells(content, column, expected, tmp_path):
    (tmp_path / "items.csv").write_bytes(content)
    history = build_history(decimal=",", date_order="dmy", encoding="cp1251")
    items, _ = read_items(tmp_path / "items.csv", history, needs_stock=False)
    assert items[column].iloc[-1] == expected
    assert set(items.index) <= {"A", "Щи"}


def test_item_table_has_its_own_sheet_and_filter(tmp_path):
    with pd.ExcelWriter(tmp_path / "plan.xlsx") as writer:
        build_history().to_excel(writer, sheet_name="Sales", index=False)
        stock = pd.DataFrame({"item": "A", "site": ["X", "Y"], "on_hand": [3, 4]})
        stock.to_excel(writer, sheet_name="Stock", index=False)
    with pytest.raises(jaxinv.InputError, match=r"--items-sheet NAME \(in Python: items_sheet\)"):
        read_items(tmp_path / "plan.xlsx", build_history(), True)
    options = {"items_sheet": "Stock", "items_where": "site=Y"}
    assert read_items(tmp_path / "plan.xlsx", build_history(), True, options)[0]["on_hand"].tolist() == [4]
