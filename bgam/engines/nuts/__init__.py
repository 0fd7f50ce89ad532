"""Full Bayes, by NUTS in coordinates that make the posterior nearly standard normal."""
