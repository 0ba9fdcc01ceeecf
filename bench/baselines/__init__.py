"""Implementations outside jaxinv that the benchmarks compare it with."""
