"""Fit pair copulas to a tree's edges: screen, polish, smooth and choose."""
