"""Conditioning, probabilities and regression, on normal scores, for any model that can walk its variables."""
