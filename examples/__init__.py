"""Examples. Run the gallery with `python -m examples.programs`."""
