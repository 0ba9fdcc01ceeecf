"""The spec language: files, grids, kinds and plug-ins."""
