"""The model in plain PyMC, and the way back from its draws."""
