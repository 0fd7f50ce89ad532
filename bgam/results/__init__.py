"""Questions put to a fit, and their answers."""
