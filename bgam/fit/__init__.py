"""The members of a fit, which are one interface for every method, and `JointFit`."""
