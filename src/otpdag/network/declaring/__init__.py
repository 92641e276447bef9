"""Declares a graph, and builds its mechanisms and its encoded rows."""
