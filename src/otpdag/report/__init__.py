"""Render tables, figures and verdicts from run records alone."""
