"""A fit as a whole: its tables, tests, summary, figures and ArviZ tree."""
