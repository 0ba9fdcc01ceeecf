"""Optimal inventory policies, by dynamic programming.

The solvers use float64 NumPy and BLAS. Each problem has its own array shapes and is solved once, so compiling would
take longer than solving.
"""
