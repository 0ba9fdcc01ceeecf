"""The format of a results directory, and the queries on it that need no JAX."""
