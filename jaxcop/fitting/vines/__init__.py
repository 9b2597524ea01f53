"""Fit a vine: choose trees, fit their edges, and pass the scores on."""
