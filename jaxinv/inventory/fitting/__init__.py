"""Fitting a rule's levels to an inventory problem."""
