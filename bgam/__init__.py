"""Bayesian generalized additive (mixed) models."""
