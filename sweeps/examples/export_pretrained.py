"""Retrain the networks of the policy `pretrained`, and write their weights.

Usage: python export_pretrained.py OUTPUT_DIRECTORY WEIGHTS.npz. A training that the directory holds is not repeated.
The package's own file is jaxinv/inventory/pretrained/weights.npz.
"""

import sys

import numpy as np

import jaxinv

POLICY_NAMES = {"without_setup_costs": "Without set-up costs", "with_setup_costs": "With set-up costs"}


def export_weights(results, path):
    """Write each layer of the study's two networks as one array, whose last column is the bias."""
    arrays = {}
    for network_name, policy_name in POLICY_NAMES.items():
        problem_name = results.summary.query("policy == @policy_name")["problem"].iloc[0]
        for index, layer in enumerate(results.policy(problem_name, policy_name).learnt):
            arrays[f"{network_name}.{index}"] = np.column_stack(layer)
    np.savez(path, **arrays)


if __name__ == "__main__":
    output_directory, weights_path = sys.argv[1:]
    export_weights(jaxinv.run("pretraining", output_directory), weights_path)
