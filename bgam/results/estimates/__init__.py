"""`Estimate`: lazy draws over rows, with their operations, bands and features."""
