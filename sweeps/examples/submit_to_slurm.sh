#!/usr/bin/env bash
# Run a study on a Slurm cluster, as 16 tasks with one GPU each. It needs the extras `slurm` and `cuda`.
# Usage: submit_to_slurm.sh SPEC OUTPUT_DIRECTORY PARTITION. Run it again to resume a sweep that stopped.
set -euo pipefail

spec=$1
output_directory=$2
partition=$3

jaxinv run "$spec" --dry-run
jaxinv submit "$spec" --out "$output_directory" --tasks 16 --partition "$partition" --time 240
jaxinv status "$output_directory"
