"""What turns estimates into others: arithmetic, contrasts and averages."""
