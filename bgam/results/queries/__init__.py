"""From a question to an `Estimate`: predictions, curves, terms and simulations."""
