"""Generalists: agents that are trained once on a distribution of problems, and then act on any instance of it."""
