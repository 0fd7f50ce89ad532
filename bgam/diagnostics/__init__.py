"""Whether a fit suits its data."""
