"""Plots, verdict text, the HTML page and its exported files, built from the tables of `jaxinv.analysis`."""
