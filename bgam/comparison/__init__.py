"""Fits against each other, and their scores out of sample."""
