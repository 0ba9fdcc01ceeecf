"""Policies that order from a running forecast of demand."""
