"""Whether a basis limits a fit, and the growth of those that do."""
