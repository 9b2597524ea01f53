"""Vine structures and the engine that evaluates a vine."""
