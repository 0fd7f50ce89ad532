"""Fitting: empirical Bayes, NUTS and the PyMC model."""
