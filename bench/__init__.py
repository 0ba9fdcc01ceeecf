"""Speed benchmarks. Each group is a module whose `generate_rows` yields rows of the results table."""
