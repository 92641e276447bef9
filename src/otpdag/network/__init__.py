"""Bayesian networks: any directed acyclic graph that a user declares, with hidden nodes and missing values."""
