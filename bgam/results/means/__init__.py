"""What a model expects at some rows: its means, forecasts, simulations and densities."""
