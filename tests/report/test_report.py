"""The report of a sweep: its page, figures, exports and verdict."""

import shutil

import pandas as pd
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

import jaxinv
from jaxinv.spec.spec import load_spec
from tests.support import BASE_STOCK, P1, POISSON, make_constant_demand, make_spec, run_cli, run_sweep

SPECIAL_NAMES = ["<b>&_%", "=1+1", "$x^$ {{7*7}}", "_</script><img src=x onerror=alert(1)>"]
POLICIES = [BASE_STOCK | {"name": "low", "level": 12}, BASE_STOCK | {"name": "high", "level": 15}]
DIVERGING_POLICY = {
    "kind": "sarsa",
    "decision": "order",
    "learning_rate": 1e20,
    "centres": {"demand": 2, "stock": 2, "pipeline": 2, "order": 2},
}


@pytest.fixture(scope="module")
def special_character_report(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("report")
    policies = [
        {"kind": "reorder_point", "name": name, "reorder_point": [8, 12], "order_up_to": [14 + index, 20]}
        for index, name in enumerate(SPECIAL_NAMES[:2])
    ]
    policies += [BASE_STOCK | {"name": name} for name in SPECIAL_NAMES[2:]]
    report = {"title": SPECIAL_NAMES[3], "compare": [SPECIAL_NAMES[:2]]}
    results = jaxinv.run(
        make_spec(
            POISSON | {"name": SPECIAL_NAMES[0], "setup_cost": [0, 9]},
            policies,
            confirm_replications=200,
            report=report,
        ),
        output_directory,
    )
    results.report(output_directory)
    return results, output_directory


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.slow
def test_page_loads_offline_and_escapes_names(special_character_report):
    results, output_directory = special_character_report
    page_url = (output_directory / "report.html").as_uri()
    requests = []
    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: errors.append(message))
        page.goto(page_url)
        assert (page.inner_text("h1"), page.inner_text("h2 >> nth=0")) == (SPECIAL_NAMES[3], "Verdict")
        assert set(SPECIAL_NAMES) <= set(page.locator("td").all_text_contents())
        assert page.locator("b, script").count() == 0
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert len(widths) == len(results.figures) > 8
    assert min(widths) > 500
    assert ([url for url in requests if not url.startswith("data:")], errors) == ([page_url], [])


@pytest.mark.slow
def test_exports_and_figures_escape_names(special_character_report):
    results, output_directory = special_character_report
    assert set(pd.read_csv(output_directory / "tables/summary.csv")["policy"]) == {"'=1+1", *SPECIAL_NAMES} - {"=1+1"}
    assert r"\textless{}b\textgreater{}\&\_\% & " in (output_directory / "tables/summary.tex").read_text()
    legend = results.figures["cost-over-time"].legends[0]
    assert [text.get_text()[:8] for text in legend.get_texts()] == ["<b>&_%", "=1+1", r"\$x^\$ {", "_</scrip"]
    assert {path.suffix for path in (output_directory / "figures").glob("mean-cost.*")} == {".pdf", ".png"}
    assert isinstance(results.figures["keys"], Figure)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sweep", "expected_text"),
    [
        (
            make_spec(policy=POLICIES, replications=1, confirm_replications=1),
            "cannot be tested with a sample size of 1",
        ),
        (
            make_spec(POISSON | {"demand": make_constant_demand(5)}, POLICIES, confirm_replications=20),
            "low is cheaper than high by 87",
        ),
        (
            make_spec(
                POISSON | {"demand": make_constant_demand(0), "holding_cost": 0}, POLICIES, confirm_replications=20
            ),
            "the same cost in every run",
        ),
        (make_spec(P1, DIVERGING_POLICY, confirm_replications=20), "There is no verdict"),
        (make_spec(P1, [DIVERGING_POLICY, BASE_STOCK]), "sarsa is unranked on P1 (no point finished: 64 of 64"),
        (make_spec(policy=POLICIES), "optimistic"),
    ],
)
def test_page_of_degenerate_sweep(sweep, expected_text, tmp_path):
    page = jaxinv.run(sweep).report(tmp_path).read_text()
    assert expected_text in page
    assert not any(word in page for word in (">nan", " nan", ">inf", " inf "))


def test_confirm_stage_failure_leaves_policy_unranked(tmp_path):
    (tmp_path / "rare.py").write_text(
        "import jax, jax.numpy as jnp\nfrom jaxinv.core import Policy\nclass Rare(Policy):\n"
        "    def act(self, policy_state, observation, key):\n"
        "        return jnp.where(jax.random.uniform(key) < 1e-3, jnp.nan, 5), policy_state"
    )
    results = run_sweep(
        policy=[{"kind": f"{tmp_path}/rare.py:Rare"}, BASE_STOCK], replications=1, confirm_replications=1000
    )
    failed = (results.runs["status"] == "diverged").sum()
    assert 0 < failed < 100
    assert results.summary["rank"].tolist() == [pd.NA, 1]
    assert f"{failed} diverged ({failed / 1000:.2%})" in results.summary["note"][0]
    assert results.comparisons["verdict"].item() == "unranked"


@pytest.mark.slow
def test_merged_directories_match_single_sweep(tmp_path):
    for name, policy in zip("ab", POLICIES, strict=True):
        jaxinv.run(make_spec(policy=policy, confirm_replications=50), tmp_path / name)
    merged = jaxinv.load(tmp_path / "a", tmp_path / "b")
    expected = run_sweep(policy=POLICIES, confirm_replications=50)
    pd.testing.assert_frame_equal(merged.comparisons, expected.comparisons)
    assert list(jaxinv.load(tmp_path / "a", tmp_path / "a").summary["policy"]) == ["low", "low (a)"]
    process = run_cli("report", tmp_path / "a", tmp_path / "b")
    assert expected.verdict[0] in " ".join(process.stdout.split())
    assert [path.parent.name for path in tmp_path.glob("*/report.html")] == ["a"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "got seed=1, but the first directory has seed=0"),
        ({"problem": POISSON | {"holding_cost": 2}}, "differs .* in holding_cost"),
    ],
)
def test_load_rejects_unpairable_directories(change, message, tmp_path):
    jaxinv.run(make_spec(), tmp_path / "a")
    jaxinv.run(make_spec() | change, tmp_path / "b")
    with pytest.raises(ValueError, match=message):
        jaxinv.load(tmp_path / "a", tmp_path / "b")


@pytest.mark.slow
def test_spec_defines_study_figures():
    study = load_spec("bootstrapping").resolved
    stub_policies = [
        BASE_STOCK | {"name": policy["name"], "level": 100 + 20 * index} for index, policy in enumerate(study["policy"])
    ]
    results = jaxinv.run(study | {"policy": stub_policies, "tunings": 1, "confirm_replications": 650, "paths": 0})
    assert [name[:8] for name in results.figures][:4] == [f"figure-{number}" for number in range(1, 5)]
    line = results.figures["figure-4-relative-cost-by-cost-structure"].axes[7].lines[0]
    cash = results.summary.set_index(["policy", "problem"])["cash_cost"]
    assert list(line.get_xdata()) == [0.02, 0.2, 0.5]
    assert list(line.get_ydata()) == pytest.approx(
        [100 * (cash["SL", name] / cash["S", name] - 1) for name in ("P11", "P12", "P13")]
    )
    assert len(results.paper_protocol.tests) == 4 * 13


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"compare": [["low", "hihg"]]}, "did you mean 'high'"),
        ({"figure": [{"kind": "over_time"}]}, "title: Field required"),
        ({"titel": ""}, "report.titel"),
    ],
)
def test_load_spec_rejects_invalid_report_table(report, message):
    with pytest.raises(ValueError, match=message):
        load_spec(make_spec(policy=POLICIES, report=report))


def test_partial_results_use_common_replications(tmp_path):
    identical_policies = [BASE_STOCK | {"name": name} for name in "ab"]
    jaxinv.run(make_spec(policy=identical_policies, replications=128, chunk_runs=64), tmp_path)
    (tmp_path / "runs/tune-000003.parquet").unlink()
    assert jaxinv.load(tmp_path).summary[["runs", "rank"]].to_numpy().tolist() == [[64, 1], [64, 1]]
    for file in tmp_path.glob("runs/*.parquet"):
        file.unlink()
    assert jaxinv.load(tmp_path).runs.empty
    with pytest.raises(ValueError, match="no runs are stored yet"):
        jaxinv.load(tmp_path).report(tmp_path)


def test_replayed_demand_adds_caveat():
    results = run_sweep(
        POISSON | {"demand": {"kind": "replay", "values": [4, 9] * 15}}, POLICIES, confirm_replications=5
    )
    assert any("replays the same history" in sentence for sentence in results.verdict)


def test_verdict_text_of_non_significant_pair():
    """The `verdict` column keeps its documented value, and the text uses the statistical term."""
    problem = POISSON | {"holding_cost": [1, 1.01, 1.02]}
    policies = [BASE_STOCK | {"name": str(level), "level": level} for level in (13, 14)]
    results = run_sweep(problem, policies, replications=4, report={"compare": [["13", "14"]]})
    assert set(results.questions["verdict"]) == {"open"}
    assert results.verdict[0] == (
        "In mean cost, the data cannot settle base stock (13) against base stock (14) on any of 3 problems."
    )
