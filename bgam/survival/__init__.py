"""A hazard as the engines fit it: rows become quadrature nodes here, and nowhere else."""
