"""From the text of a formula to its terms. Nothing here reads data or runs the user's code."""
