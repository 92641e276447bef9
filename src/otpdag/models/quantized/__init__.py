"""Discrete representations of images."""
