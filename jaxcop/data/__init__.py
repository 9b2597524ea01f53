"""Frames, column types, encoding and ranks."""
