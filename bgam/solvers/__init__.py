"""Large sparse precision matrices: solves, determinants, covariances and draws."""
