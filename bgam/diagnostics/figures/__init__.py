"""What the figures of residuals and of replicates show."""
