"""Convert a manifest from each earlier format to the next. The file is not modified."""

from typing import Any

JsonObject = dict[str, Any]  # parsed JSON, whose schema depends on the format version
Manifest = JsonObject

FORMAT_VERSION = 5
# By kind, the keys that format 5 added and whose neutral value is not None.
_FORMAT_5_PROBLEM_KEYS: dict[str, JsonObject] = {
    "inventory": {"review_period": 1, "order_crossing": False},
    "dual_sourcing": {"expedite_lead_time": 0},
    "newsvendor": {"history_length": 1},
}


def migrate_manifest(manifest: Manifest) -> Manifest:
    """Add the keys of later formats to `manifest` in place, and return it. `jaxinv_format` is not changed."""
    for version in range(manifest["jaxinv_format"], FORMAT_VERSION):
        _MIGRATIONS[version](manifest)
    return manifest


def _migrate_format_1(manifest: Manifest) -> None:
    tables = {table["name"]: table for table in manifest["spec"]["problem"]}
    for entry in manifest["problems"]:
        table = tables[entry["family"]] | entry["swept"]
        entry |= {"ratios": {}, "hazard": ["cost", 0]}
        if "shortage" in entry["parts"] and "shortage_cost" in table:  # an inventory problem
            entry |= {"ratios": {"fill_rate": "demand"}, "hazard": ["shortage", table["shortage_cost"]]}
    for entry, table in zip(manifest["policies"], manifest["spec"]["policy"], strict=True):
        entry["given"] = [entry["given"]]
        if table["kind"] == "neural" and isinstance(table["latent"], list):  # the first axis, which varies slowest
            entry["given"] = ["state" if latent else "model" for latent in table["latent"]]
        if {"centres", "pipeline_range"} <= table.keys():  # a TD learner, or a user's subclass of one
            table["decision"] = "order"
            if table["approximator"]:  # format 1 stored the RBF's defaults, although they were unused
                table["centres"] = dict.fromkeys(table["centres"])


def _migrate_format_2(manifest: Manifest) -> None:
    manifest |= {"seeds": 1, "inherits": [], "earlier": []}
    manifest["spec"] |= {"seeds": 1, "objective": {"minimise": "cost"}}
    manifest["spec"]["report"]["paper_protocol"] = True
    for entry in manifest["policies"]:
        entry["edges"] = {}
    tables = {table["name"]: table for table in manifest["spec"]["problem"]}
    for entry in manifest["problems"]:
        table = tables[entry["family"]]
        demand = table.get("demand")
        entry |= {"gaps_on": "cost", "undiscounted": "cost", "cash": None, "action": "action"}
        entry["replays"] = isinstance(demand, dict) and demand.get("kind") == "replay"
        if "fill_rate" in entry["ratios"]:  # an inventory problem
            entry |= {"gaps_on": "controllable_cost", "cash": "cash_cost", "action": "order"}
            table["orders"] = "whole"
        elif "prior_strength" in table:  # an unknown MDP
            entry["undiscounted"] = "undiscounted_cost"


def _migrate_format_3(manifest: Manifest) -> None:
    for generation in (manifest, *manifest["earlier"]):
        generation["spec"]["backend"] = "xla"
        for table in generation["spec"]["policy"]:
            if {"centres", "pipeline_range"} <= table.keys():  # a TD learner, or a user's subclass of one
                table["initial_values"] = "zero"
        for entry in generation["policies"]:
            entry["backends"] = [{"backend": "xla", "reason": "the jaxinv version that ran it had no other back end"}]
            entry["training_rounds"] = 1
            entry["selected_on"] = None  # each problem selected its own best point, also under `trained_on`


def _migrate_format_4(manifest: Manifest) -> None:
    for generation in (manifest, *manifest["earlier"]):
        generation["spec"]["racing"] = False
        for table in generation["spec"]["problem"]:
            table |= _FORMAT_5_PROBLEM_KEYS.get(table["kind"], {})
        for entry, table in zip(generation["policies"], generation["spec"]["policy"], strict=True):
            entry |= {"races": False, "indices": entry["points"]}
            entry |= {"trained_on": table.get("trained_on"), "training_problems": [], "coverage": None}


_MIGRATIONS = {1: _migrate_format_1, 2: _migrate_format_2, 3: _migrate_format_3, 4: _migrate_format_4}
