"""Scores, computed the same way for every method."""
