"""Round trips of tables in random layouts with distractor columns, using the options that error messages suggest."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxinv

DATE_FORMATS = {
    "D": ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%Y%m%d"],
    "7D": ["%Y-%m-%d", "%G-W%V", "%d %b %Y"],
    "14D": ["%Y-%m-%d"],
    "MS": ["%b-%y", "%Y-%m", "%B %Y", "%Y%m"],
    "2MS": ["%Y-%m-%d", "%b %Y"],
}


def generate_demand_table(rng):
    frequency = rng.choice(list(DATE_FORMATS)).item()
    item_count = rng.integers(2, 6)
    dates = pd.date_range(
        pd.Timestamp("2019-01-07") + pd.Timedelta(weeks=int(rng.integers(200))),
        freq=frequency,
        periods=rng.integers(14, 40),
    )
    names = rng.choice(
        ["Nuts", "Bolts", "Glue", "Tape", "Saw", "Paint", "Wire"] if rng.random() < 0.6 else range(101, 140),
        item_count,
        False,
    )
    table = pd.DataFrame(
        rng.poisson(rng.uniform(3, 400, item_count), (len(dates), item_count)), dates, names.astype(str)
    )
    return table, rng.choice(DATE_FORMATS[frequency]).item()


def sample_distractors(rng, **columns):
    """Return a random subset of the distractor columns, whose headings do not reveal their role."""
    return {name: values for name, values in columns.items() if rng.random() < 0.5}


def maybe_insert_total(rng, table):
    """With probability 0.5, insert the sum of the first two or more items, with or without a total label."""
    if rng.random() < 0.5:
        return table
    item_count = rng.integers(2, table.shape[1] + 1)
    table = table.copy()
    table.insert(
        rng.choice([0, item_count]), rng.choice(["Hardware", "Hardware Total"]), table.iloc[:, :item_count].sum(axis=1)
    )
    return table


def build_column_layout(rng, table, date_format):
    dates = table.index
    distractors = sample_distractors(
        rng, mm=dates.month * (dates.month.nunique() > 1), dd=dates.day_of_year, wd=dates.day_name(), Year=dates.year
    )
    distractors = {name: values for name, values in distractors.items() if name != "mm" or values.any()}
    sheet = maybe_insert_total(rng, table).assign(**distractors)
    sheet.insert(0, "Date", dates.strftime(date_format))
    return sheet, {"date": "Date", "quantity": list(table), "layout": "columns"}


def build_row_layout(rng, table, date_format):
    sheet = maybe_insert_total(rng, table).T
    headings = list(
        table.index.strftime(date_format) if rng.random() < 0.7 else [f"wk {n}" for n in range(1, len(table) + 1)]
    )
    sheet = sheet.set_axis(headings, axis=1)
    for name, values in sample_distractors(
        rng, Overall=sheet.sum(axis=1), Shelf=rng.integers(5, 99, len(sheet))
    ).items():
        sheet.insert(rng.integers(sheet.shape[1] + 1), name, values)
    return sheet.rename_axis("SKU").reset_index(), {"item": "SKU", "quantity": headings[0], "layout": "rows"}


def build_long_layout(rng, table, date_format):
    sheet = table.rename_axis("when").melt(ignore_index=False, var_name="Outlet", value_name="Pieces").reset_index()
    dates = pd.DatetimeIndex(sheet.pop("when"))
    weather = pd.Series(rng.integers(0, 30, len(table)), table.index)[dates].to_numpy()
    distractors = sample_distractors(
        rng,
        Celsius=weather,
        Area=sheet["Outlet"].map(lambda name: 50 + len(name) + ord(name[-1]) % 2),
        dd=dates.day_of_year,
    )
    if date_format == "%G-W%V" and rng.random() < 0.7:
        distractors |= {"Year": dates.isocalendar().year.to_numpy(), "Week": dates.isocalendar().week.to_numpy()}
    else:
        distractors["Date"] = dates.strftime(date_format)
    sheet = sheet.assign(**distractors)
    return sheet.sample(frac=1, random_state=rng), {"item": "Outlet", "quantity": "Pieces", "date": "Date"}


def read_with_suggested_options(path, correct_options):
    """Retry with the first option that each error suggests. A request for a column must list the correct one."""
    options = {}
    for _ in range(4):
        try:
            return jaxinv.read_history(path, **options)
        except jaxinv.InputError as error:
            suggested_options = [name for name in re.findall(r"a spec: (\w+)\)", str(error)) if name not in options]
            assert suggested_options, error
            for name in suggested_options if " and --" in str(error) else suggested_options[:1]:
                options[name] = correct_options[name]
                assert name not in ("item", "quantity") or repr(np.ravel(correct_options[name])[0].item()) in str(
                    error
                ), error
    pytest.fail(f"reading still fails with the suggested options {options}")


@pytest.mark.parametrize("seed", range(150))
def test_random_layout_round_trips(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table, date_format = generate_demand_table(rng)
    sheet, correct_options = (build_column_layout, build_row_layout, build_long_layout)[seed % 3](
        rng, table, date_format
    )
    title = "Sales report\n\n" * (rng.random() < 0.3)
    (tmp_path / "sales.csv").write_text(title + sheet.to_csv(sep=rng.choice(list(",;\t")).item(), index=False))
    history = read_with_suggested_options(
        tmp_path / "sales.csv", correct_options | {"date_order": "mdy" if "%m/" in date_format else "dmy"}
    )
    assert history.groupby("item")["quantity"].agg(list).to_dict() == table.to_dict("list")
