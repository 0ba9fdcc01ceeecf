"""Print each policy's mean and worst gap to the optimum in a study, as the tables of docs/findings.md have them.

Usage: python summarize_gaps.py STUDY OUTPUT_DIRECTORY. Runs that the directory already holds are not repeated.
"""

import sys

import jaxinv


def summarize_gaps(study, output_directory):
    """Run `study`, and return the count, mean, median and maximum of the gaps by policy."""
    summary = jaxinv.run(study, output_directory).summary
    gaps = summary.groupby("policy", observed=True)["gap"].agg(["count", "mean", "median", "max"])
    return gaps.sort_values("mean")


if __name__ == "__main__":
    study, output_directory = sys.argv[1:]
    print(summarize_gaps(study, output_directory).to_string(float_format="{:.2%}".format))
