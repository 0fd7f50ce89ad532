"""What `Fit.check` looks for, and its verdict."""
