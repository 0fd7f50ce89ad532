"""Two ways to factor a correlation matrix: `markov` by a Kalman filter, and `dense` directly."""
