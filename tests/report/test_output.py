"""A report overwrites or deletes only its own unmodified files."""

import pytest

from jaxinv.report.output import write_files
from tests.support import run_sweep


@pytest.mark.parametrize("name", ["report.html", "tables/summary.csv", "figures"])
def test_user_files_are_not_overwritten(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("user content")
    files = dict.fromkeys(["report.html", "tables/summary.csv", "figures/cost.png"], b"report")
    assert write_files(files, tmp_path) == tmp_path / "report-2"
    assert (tmp_path / "report-2/report.html").read_bytes() == b"report"
    assert (tmp_path / name).read_text() == "user content"


@pytest.mark.slow
def test_report_overwrites_its_files_unless_edited(tmp_path):
    first, second = (run_sweep(seed=seed).report(tmp_path).read_bytes() for seed in (0, 1))
    assert first != second == (tmp_path / "report.html").read_bytes()
    (tmp_path / "tables/summary.csv").write_text("edited")
    assert run_sweep().report(tmp_path) == tmp_path / "report-2/report.html"
    assert (tmp_path / "tables/summary.csv").read_text() == "edited"


def test_only_unmodified_stale_files_are_deleted(tmp_path):
    write_files({"figures/stale.png": b"", "figures/edited.png": b""}, tmp_path)
    for name in ("edited.png", "user.png"):
        (tmp_path / "figures" / name).write_text("user content")
    write_files({"figures/new.png": b""}, tmp_path)
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"edited", "user", "new"}
