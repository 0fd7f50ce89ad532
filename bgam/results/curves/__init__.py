"""Laying out a curve: from what the model reads, and from the rows that the data hold."""
