"""The latent Gaussian model: coefficients with a normal prior, under a likelihood."""
