"""The user's columns: reading, encoding, and expressions of them."""
