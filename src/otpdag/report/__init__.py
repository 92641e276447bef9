"""Tables, figures and verdicts, rendered from run records alone."""
