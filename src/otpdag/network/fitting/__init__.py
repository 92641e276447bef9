"""Starts and trains a graph by each method."""
