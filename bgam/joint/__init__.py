"""The terms of a formula as parts of any PyMC model."""
