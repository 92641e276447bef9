"""The public estimators, and their file format."""
