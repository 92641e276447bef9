"""Solvers for optimal transport. They take and return torch tensors, and their values are differentiable."""
