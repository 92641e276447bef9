"""The tasks' graphs and their presets of the objective."""
