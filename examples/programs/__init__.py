"""A gallery of Pyro programs. Each has a `model`, and a `run` that fits it, scores it and draws it."""
