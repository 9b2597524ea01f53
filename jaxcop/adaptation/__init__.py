"""Domain adaptation: test each factor of a model for change, and refit those that changed."""
