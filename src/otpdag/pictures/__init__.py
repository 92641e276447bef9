"""Plots of plain arrays, shared by reports, dashboards and users' runs."""
