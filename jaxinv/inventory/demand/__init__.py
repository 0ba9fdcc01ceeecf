"""Demand models."""
