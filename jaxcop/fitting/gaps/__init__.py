"""Fits to values that are missing at random: by a rule that may depend on the values that are seen."""
