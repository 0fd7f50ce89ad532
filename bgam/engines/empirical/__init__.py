"""Empirical Bayes, by REML, ML or GCV."""
