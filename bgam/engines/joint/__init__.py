"""NUTS for any PyMC model that holds the terms of a formula."""
