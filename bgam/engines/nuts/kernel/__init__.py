"""The log density that NUTS samples, and its gradient: one compiled function for all models.

A model reaches it as arrays and as programs for `bgam.symbolic.machine`. docs/mathematics.md
derives the formulas.
"""
