"""Diagnostics of a fit, and comparisons between fits."""
