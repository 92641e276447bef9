"""The built-in tasks. Each loads its data, knows any true parameters, and scores a fit."""
