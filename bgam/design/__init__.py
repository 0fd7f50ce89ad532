"""From a formula and a data frame to frozen terms."""
