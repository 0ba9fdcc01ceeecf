"""Wide tables fit the page, and keep all of their cells."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from jaxinv.report.page import Page, ReportTable, write_report
from jaxinv.report.table_layout import fit_table_to_page

POLICY_NAMES = {
    "short": [f"DCB-{index}" for index in range(13)],
    "words": [f"Sarsa(λ) with decomposed bootstrapping {index}" for index in range(20)],
    "unbroken": [f"RESIDUAL_GRADIENT_WITHOUT_CENTRING_{index}" for index in range(20)],
    "many": [str(index) for index in range(60)],
}


def make_gap_table(policies, problem="P1"):
    rows = [[problem, *["1,688 ± 104"] * len(policies)], ["Mean", *["-0.85 ± 0.12"] * len(policies)]]
    return pd.DataFrame(rows, columns=["Problem", *policies])


def test_table_is_stacked_and_split_only_as_needed():
    narrow_table = make_gap_table(POLICY_NAMES["short"][:5])
    text, blocks = fit_table_to_page(narrow_table)
    assert (text.equals(narrow_table), blocks) == (True, [list(range(6))])
    text, blocks = fit_table_to_page(make_gap_table(POLICY_NAMES["short"]))
    assert (text.iloc[0, 1], blocks) == ("1,688\n± 104", [list(range(14))])
    _, blocks = fit_table_to_page(make_gap_table(POLICY_NAMES["many"][:20]))
    assert blocks == [[0, *range(1, 11)], [0, *range(11, 21)]]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.slow
def test_gap_tables_fit_a_1300_pixel_window(tmp_path):
    tables = {}
    for name, policies in POLICY_NAMES.items():
        text = make_gap_table(policies, "P1" if name == "short" else f"shop ({'demand.mean_' * 6}=5, lead_time=4)")
        is_last_column = np.broadcast_to(text.columns == policies[-1], text.shape)
        tables[name] = ReportTable("gaps", name, "", text, text, is_last_column)
    path = write_report(Page("Gaps", [], [], {"gaps": "Gaps"}, {}, tables), tmp_path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1300, "height": 800})
        page.goto(path.as_uri())
        overflows = page.eval_on_selector_all(".scroll", "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)")
        headings = page.locator("th.right").all_text_contents()
        bold_cell_count = page.locator("td.best:last-child").count()
    assert set(overflows) == {0}
    assert headings == [name for policies in POLICY_NAMES.values() for name in policies]
    assert bold_cell_count == 2 * len(tables)
