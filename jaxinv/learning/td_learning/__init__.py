"""Temporal-difference learning: Sarsa(lambda), the residual gradient and Direct Credit Back."""
