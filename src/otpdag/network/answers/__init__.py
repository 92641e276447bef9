"""Computes scores, posteriors, queries and standard errors from a fitted graph."""
