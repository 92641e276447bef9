"""Computes or samples the unknown values of each row."""
