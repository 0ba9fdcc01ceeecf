"""Checks that compile for an H100 on a machine without a GPU."""
