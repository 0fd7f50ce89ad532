"""What the structures share: their interface, and how rows are placed in series and in time."""
