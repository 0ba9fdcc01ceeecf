"""A stored sweep grows into a larger spec: only what is missing is run, and no stored run changes."""

import copy
import random
import signal

import pytest
import tomli_w

import jaxinv
from jaxinv.engine import runner
from jaxinv.engine.plan import Plan
from jaxinv.spec.spec import load_spec
from tests.cluster.forked_cli import ForkedCommand, run_forked_cli
from tests.engine.helpers import assert_equals_fresh_sweep, list_verification_failures, record_writes
from tests.support import BASE_STOCK, P1, POISSON, count_chunk_files, make_spec, wait_until

RULE = {"name": "rule", "kind": "reorder_point", "reorder_point": 9, "order_up_to": [14, 20]}
SAMPLED = {"name": "sampled", "kind": "base_stock", "level": {"low": 8, "high": 22}, "samples": 3}
AGENT = {"kind": "sarsa", "episodes": 8, "learning_rate": 0.3}


def read_parquet_files(directory):
    return {path: path.read_bytes() for path in directory.glob("*/*.parquet")}


def insert_random_value(rng, table, key, choices):
    values = table.get(key, [])
    values = list(values) if isinstance(values, list) else [values]
    values.insert(rng.randint(0, len(values)), rng.choice([value for value in choices if value not in values]))
    table[key] = values


def grow_spec_randomly(rng, sweep):
    sweep = copy.deepcopy(sweep)
    rule = next(policy for policy in sweep["policy"] if policy["name"] == "rule")
    shop = next(problem for problem in sweep["problem"] if problem["name"] == "shop")
    sampled = [policy for policy in sweep["policy"] if "samples" in policy]
    changes = ["points", "points", "axis", "runs", "confirm", "tunings", "policy", "problem", "costs", "objective"]
    match rng.choice(changes):
        case "points":
            insert_random_value(rng, rule, "order_up_to", range(12, 26))
            for policy in sampled:
                policy["samples"] += 2
        case "axis":
            insert_random_value(rng, rule, "reorder_point", range(4, 14))
        case "runs" | "confirm" as kind if not (sampled and sweep["tunings"] > 1):
            sweep["replications" if kind == "runs" else "confirm_replications"] += rng.randint(1, 20)
        case "policy":
            new_policy = rng.choice([BASE_STOCK, SAMPLED]) | {"name": str(len(sweep["policy"]))}
            sweep["policy"].insert(rng.randint(0, len(sweep["policy"])), copy.deepcopy(new_policy))
        case "problem":
            sweep["problem"].insert(0, POISSON | {"name": str(len(sweep["problem"])), "setup_cost": 4})
        case "costs":
            insert_random_value(rng, shop, "holding_cost", range(1, 12))
        case "objective":
            sweep["objective"] = {"at_least": {"fill_rate": rng.uniform(0.8, 0.99)}}
        case _:
            sweep["tunings"] += 1
    return sweep


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_growth_with_interruptions(seed, tmp_path):
    rng = random.Random(seed)
    settings = {"replications": rng.randint(1, 20), "confirm_replications": rng.choice([0, 7, 20]), "chunk_runs": 64}
    sweep = make_spec(
        [POISSON | {"holding_cost": 1}], [RULE], tunings=rng.choice([1, 2]), halving=rng.choice([1, 2]), **settings
    )
    previous_files = {}
    total_runs = 0
    for step in range(7):
        sweep = grow_spec_randomly(rng, sweep)
        with record_writes(rng.choice([None, 0, 1, 2, 4]) if step < 6 else None) as written_counts:
            jaxinv.run(sweep, tmp_path)
        current_files = read_parquet_files(tmp_path)
        assert previous_files.items() <= current_files.items()
        previous_files = current_files
        total_runs += sum(written_counts)
    grown = jaxinv.load(tmp_path)
    assert len(grown.runs) == total_runs
    assert_equals_fresh_sweep(grown, sweep)
    assert not list_verification_failures(tmp_path, sample_size=6)


def test_growth_runs_only_missing_runs_and_confirms_new_best_point(tmp_path):
    small = make_spec(policy=BASE_STOCK | {"level": [8, 10]}, confirm_replications=20)
    large = make_spec(policy=BASE_STOCK | {"level": [8, 14, 10]}, confirm_replications=20, replications=70)
    assert jaxinv.run(small, tmp_path).summary[["best_point", "edge"]].to_numpy().tolist() == [
        ["level=10", "higher level"]
    ]
    with record_writes() as written_counts:
        grown = jaxinv.run(large, tmp_path)
    assert sum(written_counts) == 70 + 2 * 6 + 20
    assert grown.summary["best_point"].item() == "level=14"
    assert_equals_fresh_sweep(grown, large)
    assert grown.policy("shop", "base_stock").level == 14


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1, "replications": 9}, r"replications changed from 64 to 9; seed changed from 0 to 1"),
        ({"periods": 31}, "problem 'shop': periods changed from 30 to 31"),
        ({"problem": POISSON | {"demand": {"kind": "poisson", "mean": 6}}}, "demand.mean changed from 5.0 to 6.0"),
        ({"problem": POISSON | {"name": "store"}}, "problem 'shop' was removed"),
        ({"policy": BASE_STOCK | {"level": [12, 13]}}, "policy 'base_stock': level no longer includes 14"),
        ({"policy": {"kind": "random", "name": "base_stock"}}, 'kind changed from "base_stock" to "random"'),
    ],
)
def test_incompatible_change_is_rejected_with_its_parameters(change, message, tmp_path):
    jaxinv.run(make_spec(), tmp_path)
    original_files = (tmp_path / "manifest.json").read_bytes(), read_parquet_files(tmp_path)
    with pytest.raises(ValueError, match=message):
        jaxinv.run(make_spec() | change, tmp_path)
    assert original_files == ((tmp_path / "manifest.json").read_bytes(), read_parquet_files(tmp_path))


@pytest.mark.slow
def test_growth_reuses_trainings(tmp_path):
    small = make_spec(P1, AGENT | {"learning_rate": [0.1, 0.3]}, replications=8, confirm_replications=8, seeds=2)
    large = small | {"policy": AGENT | {"learning_rate": [0.03, 0.1, 0.3]}, "confirm_replications": 12}
    jaxinv.run(small, tmp_path)
    previous_files = read_parquet_files(tmp_path)
    grown = jaxinv.run(large, tmp_path)
    expected = jaxinv.run(large)
    assert previous_files.items() <= read_parquet_files(tmp_path).items()
    assert len(grown.learning_curves.query("stage == 'tune' and check == 0")) == 3 * 2
    assert grown.summary["cost"].item() == pytest.approx(expected.summary["cost"].item(), rel=1e-3)
    assert not grown.policy("P1", "sarsa", seed=1).needs_training()
    assert not list_verification_failures(tmp_path)


def test_missing_inherited_chunk_is_recomputed(tmp_path):
    jaxinv.run(make_spec(), tmp_path)
    large = make_spec(replications=80)
    jaxinv.run(large, tmp_path)
    (tmp_path / "runs/tune-000000.parquet").unlink()
    assert not jaxinv.load(tmp_path).complete
    assert_equals_fresh_sweep(jaxinv.run(large, tmp_path), large)


def test_duplicate_values_keep_separate_indices(tmp_path):
    jaxinv.run(make_spec(policy=BASE_STOCK | {"level": [10, 10, 14]}), tmp_path)
    large = make_spec(policy=BASE_STOCK | {"level": [10, 14, 10, 20]})
    assert_equals_fresh_sweep(jaxinv.run(large, tmp_path), large)


def test_mistaken_growth_can_be_reverted(tmp_path):
    small = make_spec(confirm_replications=9, chunk_runs=64)
    jaxinv.run(small, tmp_path)
    with pytest.raises(ValueError, match="did you mean 'fill_rate'"):
        jaxinv.run(small | {"objective": {"minimise": "fil_rate"}}, tmp_path)
    assert jaxinv.load(tmp_path).complete
    for kill_after, mistake in (
        (0, {"policy": BASE_STOCK | {"level": [14, 140]}}),
        (3, {"confirm_replications": 10**6}),
    ):
        with record_writes(kill_after):
            jaxinv.run(small | mistake, tmp_path)
    corrected = small | {"confirm_replications": 100}
    with record_writes() as written_counts:
        grown = jaxinv.run(corrected, tmp_path)
    assert written_counts == []
    assert len(grown.runs) == 164
    assert_equals_fresh_sweep(grown, corrected)


def test_growth_in_shards(tmp_path):
    small = make_spec(policy=BASE_STOCK | {"level": range(8, 12)}, chunk_runs=64, confirm_replications=5)
    jaxinv.run(small, tmp_path)
    large = small | {"policy": BASE_STOCK | {"level": range(8, 20)}, "replications": 130}
    plan = Plan(load_spec(large))
    for index in (2, 0, 1):
        runner.run_sweep(plan, runner.open_store(plan, tmp_path), shard=runner.Shard(index, 3))
    assert_equals_fresh_sweep(jaxinv.load(tmp_path), large)


@pytest.mark.slow
def test_cli_growth_resumes_after_sigkill(tmp_path):
    small = make_spec(policy=BASE_STOCK | {"level": [12, 14]}, chunk_runs=64, confirm_replications=9)
    output_directory = tmp_path / "results"
    (tmp_path / "small.toml").write_text(tomli_w.dumps(small))
    jaxinv.run(tmp_path / "small.toml", output_directory)
    initial_count = count_chunk_files(output_directory)
    command = ForkedCommand("run", output_directory, "--set", "replications=12800", "--workers", "1")
    wait_until(lambda: count_chunk_files(output_directory) > initial_count)
    command.send_signal(signal.SIGKILL)
    assert command.wait().returncode == -signal.SIGKILL
    assert "of 25,600 runs" in run_forked_cli("status", output_directory).stdout
    assert run_forked_cli("run", output_directory, "--no-report").returncode == 0
    assert_equals_fresh_sweep(jaxinv.load(output_directory), small | {"replications": 12_800})
